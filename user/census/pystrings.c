#include "census/pystrings.h"

#include "base/text.h"

#define FEW_CHARACTERS 16 // at most one in so many
#define SHOWN_VALUES 10
#define CHUNK_BYTES (16 << 10)
// Hashes are set aside by their top bits, so that each part can be matched up within the CPU's
// cache.
#define PART_BITS 8
#define BATCH_COPIES 256
#define COST_BITS 20

struct copy {
    uint64_t hash;
    uint64_t place; // its address / 8, and below that its bytes / GRAIN unless they do not fit
};

// In batches, since growing hundreds of arrays side by side would touch twice the memory.
struct part {
    GPtrArray *batches;
    struct copy *last; // of those
    size_t count;
};

struct repeated {
    uint64_t address;
    struct saving saving;
};

struct pystrings {
    Pyheap *heap;
    uint64_t seed;
    struct {
        uint64_t count, bytes, payload;
    } widths[3];
    struct saving widened;
    struct part parts[1 << PART_BITS];
};

Pystrings *pystrings_new(Pyheap *heap)
{
    Pystrings *strings = g_new0(Pystrings, 1);

    strings->heap = heap;
    // So that a target cannot choose strings that collide.
    strings->seed = (uint64_t)g_random_int() << 32 | g_random_int();
    for (size_t i = 0; i < G_N_ELEMENTS(strings->parts); i++)
        strings->parts[i].batches = g_ptr_array_new_with_free_func(g_free);
    return strings;
}

void pystrings_free(Pystrings *strings)
{
    for (size_t i = 0; strings && i < G_N_ELEMENTS(strings->parts); i++)
        g_ptr_array_unref(strings->parts[i].batches);
    g_free(strings);
}

static inline uint64_t mix(uint64_t a, uint64_t b)
{
    unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

// Reads up to 16 bytes past the end.
static inline uint64_t hash_bytes(const uint8_t *bytes, size_t size, uint64_t hash, uint64_t seed)
{
    for (; size >= 16; bytes += 16, size -= 16)
        hash = mix(word_in(bytes, 0) ^ seed, word_in(bytes, 8) ^ hash);

    unsigned __int128 last;
    memcpy(&last, bytes, sizeof(last));
    last &= ((unsigned __int128)1 << size * 8) - 1;
    return mix((uint64_t)last ^ seed, (uint64_t)(last >> 64) ^ hash);
}

struct contents {
    uint64_t hash;
    uint64_t beyond_one, beyond_two; // characters that need more bytes than that
};

static inline void take_in(const Pystrings *strings, const uint8_t *bytes, size_t size,
                           unsigned width, struct contents *contents)
{
    contents->hash = hash_bytes(bytes, size, contents->hash, strings->seed);
    for (size_t at = 0; width > 1 && at < size; at += width) {
        uint32_t character = half_in(bytes, (ptrdiff_t)at) & (width == 2 ? UINT16_MAX : UINT32_MAX);
        contents->beyond_one += character > UINT8_MAX;
        contents->beyond_two += character > UINT16_MAX;
    }
}

static bool read_contents(const Pystrings *strings, const struct shape *shape,
                          struct contents *contents)
{
    uint8_t chunk[CHUNK_BYTES + 16];
    uint64_t size = (uint64_t)shape->entries * shape->width, done = 0;

    do {
        size_t part = MIN(size - done, CHUNK_BYTES);
        memset(chunk + part, 0, 16);
        if (!pages_spend(strings->heap->pages, part) ||
            !memory_read(strings->heap->memory, shape->items + done, chunk, part))
            return false;
        take_in(strings, chunk, part, shape->width, contents);
        done += part;
    } while (done < size);
    return true;
}

static void set_aside(Pystrings *strings, uint64_t hash, uint64_t address, uint64_t bytes)
{
    struct part *part = &strings->parts[hash >> (64 - PART_BITS)];

    if (part->count % BATCH_COPIES == 0)
        g_ptr_array_add(part->batches, part->last = g_new(struct copy, BATCH_COPIES));
    part->last[part->count++ % BATCH_COPIES] = (struct copy){
        hash, address / 8 << COST_BITS | (bytes / GRAIN >> COST_BITS ? 0 : bytes / GRAIN)};
}

void pystrings_add(Pystrings *strings, const struct pyobject *object, const struct shape *shape)
{
    uint64_t length = shape->entries, width = shape->width;
    struct contents contents = {mix(strings->seed, (length * 8 + width) ^ 0x9e3779b97f4a7c15ULL), 0,
                                0};

    if (!width)
        return;
    strings->widths[width / 2].count++;
    strings->widths[width / 2].bytes += shape->cost.bytes;
    strings->widths[width / 2].payload += length * width;
    uint64_t offset = shape->items - object->address;
    if (object->is_whole && offset <= object->block.usable &&
        offset + length * width <= object->block.usable)
        take_in(strings, object->head + offset, length * width, width, &contents);
    else if (!read_contents(strings, shape, &contents))
        return;

    uint64_t enough = contents.beyond_one * FEW_CHARACTERS <= length   ? 1
                      : contents.beyond_two * FEW_CHARACTERS <= length ? 2
                                                                       : 4;
    if (enough < width && contents.beyond_one) {
        strings->widened.count++;
        strings->widened.bytes += length * (width - enough);
    }
    // A subclass's instances cannot be interned.
    if (object->type->is_builtin)
        set_aside(strings, contents.hash, object->address, shape->cost.bytes);
}

static const struct copy *copy_at(const struct part *part, size_t index)
{
    return (struct copy *)part->batches->pdata[index / BATCH_COPIES] + index % BATCH_COPIES;
}

static uint64_t address_of(const struct copy *copy)
{
    return (copy->place >> COST_BITS) * 8;
}

static uint64_t bytes_of(Pyheap *heap, const struct copy *copy)
{
    uint64_t bytes = copy->place % (1 << COST_BITS) * GRAIN;
    struct head_copy head;
    struct pyobject object;
    struct shape shape;

    if (bytes || !pyobject_at(heap, address_of(copy), &head, &object))
        return bytes;
    pyshape_measure(heap, &object, &shape);
    return shape.cost.bytes;
}

static void keep_if_worst(struct repeated worst[SHOWN_VALUES], struct repeated value)
{
    for (int i = 0; i < SHOWN_VALUES; i++)
        if (value.saving.bytes > worst[i].saving.bytes) {
            struct repeated displaced = worst[i];
            worst[i] = value;
            value = displaced;
        }
}

// Every copy but the first of each value could be saved. `worst` may be NULL.
static void match_up(Pyheap *heap, const struct part *part, struct saving *all,
                     struct repeated *worst)
{
    size_t mask = (2ULL << g_bit_storage(part->count)) - 1;
    g_autofree uint32_t *firsts = g_new0(uint32_t, mask + 1); // indexes, plus one
    g_autofree struct saving *savings = worst ? g_new0(struct saving, part->count) : NULL;

    for (size_t i = 0; i < MIN(part->count, UINT32_MAX); i++) {
        const struct copy *copy = copy_at(part, i);
        size_t slot = copy->hash & mask;

        while (firsts[slot] && copy_at(part, firsts[slot] - 1)->hash != copy->hash)
            slot = (slot + 1) & mask;
        if (!firsts[slot]) {
            firsts[slot] = i + 1;
            continue;
        }
        uint64_t bytes = bytes_of(heap, copy);
        all->count++;
        all->bytes += bytes;
        if (savings) {
            savings[firsts[slot] - 1].count++;
            savings[firsts[slot] - 1].bytes += bytes;
        }
    }
    for (size_t i = 0; savings && i < part->count; i++)
        if (savings[i].count)
            keep_if_worst(worst, (struct repeated){address_of(copy_at(part, i)), savings[i]});
}

void pystrings_report(Pystrings *strings, bool shows_values, Census *census)
{
    static const char *const width_names[] = {"1 byte", "2 bytes", "4 bytes"};
    struct repeated worst[SHOWN_VALUES] = {0};
    struct saving duplicates = {0};

    for (size_t i = 0; i < G_N_ELEMENTS(strings->widths); i++) {
        struct census_row *row = census_row(census, TABLE_STRINGS, NULL, width_names[i]);
        census_add(row, OF_COUNT, strings->widths[i].count);
        census_add(row, OF_BYTES, strings->widths[i].bytes);
        census_add(row, OF_PAYLOAD, strings->widths[i].payload);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(strings->parts); i++)
        match_up(strings->heap, &strings->parts[i], &duplicates, shows_values ? worst : NULL);
    census_waste(census, "widened_strings", "str", strings->widened,
                 "made wide by a few characters");
    census_waste(census, "duplicate_strings", "str", duplicates,
                 "copies that interning would merge");
    for (int i = 0; i < SHOWN_VALUES && worst[i].address; i++) {
        g_autofree char *value = pytext_read(strings->heap, worst[i].address);
        g_autofree char *name = g_strdup_printf("str #%d", i + 1);
        census_waste(census, "duplicate_value", name, worst[i].saving, "of those copies")->value =
            text_name(value);
    }
}
