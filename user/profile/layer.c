#include "profile/layer.h"

#include "include/ruby.h"

#include <glib.h>

#define PAGE 4096
#define GLIBC_CACHED_MAX 1032
#define GLIBC_LEAST_MMAP_THRESHOLD (128 << 10)
#define MIMALLOC_MEDIUM_MAX (128 << 10)

const char *const size_row_names[] = {"power", "class", nullptr};

static uint64_t round_up(uint64_t size, uint64_t step)
{
    return (size + step - 1) / step * step;
}

static uint64_t power_of_two_below(uint64_t size)
{
    return size ? 1ULL << (g_bit_storage(size) - 1) : 0;
}

struct size_class size_by_power_of_two(uint64_t size)
{
    uint64_t min = power_of_two_below(size);
    return (struct size_class){min, size ? 2 * min - 1 : 0, size, 0};
}

static struct size_class stepped(uint64_t size, uint64_t step)
{
    uint64_t usable = round_up(MAX(size, 1), step);
    return (struct size_class){usable == step ? 0 : usable - step + 1, usable, usable, 0};
}

// Past `from`, classes are too many to list, so they share rows by powers of two.
static struct size_class pooled(uint64_t size, uint64_t from, uint64_t usable, uint64_t slack)
{
    struct size_class row = size_by_power_of_two(size);
    return (struct size_class){MAX(row.min, from + 1), row.max, usable, slack};
}

// Steps of 16, then four to each doubling.
static struct size_class quartered(uint64_t size)
{
    if (size <= 8)
        return stepped(size, 8);
    struct size_class class = stepped(size, MAX(16, power_of_two_below(size - 1) / 4));
    class.min = MAX(class.min, 9);
    return class;
}

// Chunks are multiples of 16 with an 8-byte header. Large ones may be whole pages instead.
static struct size_class glibc_class(uint64_t size)
{
    uint64_t usable = MAX(24, round_up(size + 8, 16) - 8);
    if (size > GLIBC_CACHED_MAX)
        return pooled(size, GLIBC_CACHED_MAX, usable,
                      usable + 8 >= GLIBC_LEAST_MMAP_THRESHOLD ? PAGE : 0);
    return (struct size_class){usable == 24 ? 0 : usable - 15, usable, usable, 0};
}

static struct size_class mimalloc_class(uint64_t size)
{
    return size <= MIMALLOC_MEDIUM_MAX ? quartered(size)
                                       : pooled(size, MIMALLOC_MEDIUM_MAX, size, size / 3);
}

static struct size_class pymalloc_class(uint64_t size)
{
    struct size_class class = stepped(size, 16);
    class.min = MAX(class.min, 1);
    return class;
}

// Ruby's requests are counted by the size of their slots, so none is wasted.
static struct size_class slot_class(uint64_t size)
{
    uint64_t slot = LEAST_SLOT_BYTES;

    while (slot < size)
        slot *= 2;
    return (struct size_class){slot == LEAST_SLOT_BYTES ? 0 : slot / 2 + 1, slot, slot, 0};
}

// tcmalloc merges classes at start-up, by page size and version; musl's depend on the slot's
// offset.
static const struct {
    const char *name;
    struct size_class (*class_of)(uint64_t size);
} layers[LAYER_COUNT] = {
    [LAYER_GLIBC] = {"glibc", glibc_class},          [LAYER_MUSL] = {"musl", nullptr},
    [LAYER_JEMALLOC] = {"jemalloc", quartered},      [LAYER_TCMALLOC] = {"tcmalloc", nullptr},
    [LAYER_MIMALLOC] = {"mimalloc", mimalloc_class}, [LAYER_MALLOC] = {"malloc", nullptr},
    [LAYER_PYMALLOC] = {"pymalloc", pymalloc_class}, [LAYER_MMAP] = {"mmap", nullptr},
    [LAYER_TOUCH] = {"first_touched", nullptr},      [LAYER_RUBY] = {"ruby", slot_class},
};

const char *layer_name(enum layer layer)
{
    return layers[layer].name;
}

bool layer_has_classes(enum layer layer)
{
    return layers[layer].class_of;
}

struct size_class size_by_class(enum layer layer, uint64_t size)
{
    return layers[layer].class_of ? layers[layer].class_of(size) : size_by_power_of_two(size);
}
