#include "census/pystrings.h"

#include "census/duplicates.h"

#define FEW_CHARACTERS 16 // at most one in so many

struct pystrings {
    Pyheap *heap;
    Duplicates *duplicates;
    struct {
        uint64_t count, bytes, payload;
    } widths[3];
    struct saving widened;
};

Pystrings *pystrings_new(Pyheap *heap)
{
    Pystrings *strings = g_new0(Pystrings, 1);

    strings->heap = heap;
    strings->duplicates = duplicates_new(heap->memory);
    return strings;
}

void pystrings_free(Pystrings *strings)
{
    if (strings)
        duplicates_free(strings->duplicates);
    g_free(strings);
}

struct contents {
    unsigned width;
    uint64_t beyond_one, beyond_two; // characters that need more bytes than that
};

static inline void count_wide(void *data, const uint8_t *bytes, size_t size)
{
    struct contents *contents = data;
    unsigned width = contents->width;

    for (size_t at = 0; width > 1 && at < size; at += width) {
        uint32_t character = half_in(bytes, (ptrdiff_t)at) & (width == 2 ? UINT16_MAX : UINT32_MAX);
        contents->beyond_one += character > UINT8_MAX;
        contents->beyond_two += character > UINT16_MAX;
    }
}

void pystrings_add(Pystrings *strings, const struct pyobject *object, const struct shape *shape)
{
    uint64_t length = shape->entries, width = shape->width;
    uint64_t hash = duplicates_start(strings->duplicates, length * 8 + width);
    struct contents contents = {.width = width};

    if (!width)
        return;
    strings->widths[width / 2].count++;
    strings->widths[width / 2].bytes += shape->cost.bytes;
    strings->widths[width / 2].payload += length * width;
    uint64_t offset = shape->items - object->address;
    if (object->is_whole && offset <= object->block.usable &&
        offset + length * width <= object->block.usable) {
        hash = duplicates_hash(strings->duplicates, hash, object->head + offset, length * width);
        count_wide(&contents, object->head + offset, length * width);
    } else if (!duplicates_read(strings->duplicates, shape->items, length * width, &hash,
                                count_wide, &contents)) {
        return;
    }

    uint64_t enough = contents.beyond_one * FEW_CHARACTERS <= length   ? 1
                      : contents.beyond_two * FEW_CHARACTERS <= length ? 2
                                                                       : 4;
    if (enough < width && contents.beyond_one) {
        strings->widened.count++;
        strings->widened.bytes += length * (width - enough);
    }
    // A subclass's instances cannot be interned.
    if (object->type->is_builtin)
        duplicates_add(strings->duplicates, hash, object->address, shape->cost.bytes);
}

static char *read_value(void *heap, uint64_t address)
{
    return pytext_read(heap, address);
}

void pystrings_report(Pystrings *strings, bool shows_values, Census *census)
{
    static const char *const width_names[] = {"1 byte", "2 bytes", "4 bytes"};

    for (size_t i = 0; i < G_N_ELEMENTS(strings->widths); i++) {
        struct census_row *row = census_row(census, TABLE_STRINGS, nullptr, width_names[i]);
        census_add(row, OF_COUNT, strings->widths[i].count);
        census_add(row, OF_BYTES, strings->widths[i].bytes);
        census_add(row, OF_PAYLOAD, strings->widths[i].payload);
    }
    census_waste(census, "widened_strings", "str", strings->widened,
                 "made wide by a few characters");
    duplicates_report(strings->duplicates, "str", shows_values ? read_value : nullptr,
                      strings->heap, census);
}
