// The allocators, and the rows that their sizes are shown in.
#pragma once

#include "include/site.h"

#include <stdint.h>

struct size_class {
    uint64_t min, max; // the requests that share a row
    uint64_t usable;   // what this request gets
    uint64_t slack;    // how much more it may get: the rule depends on the allocator's state
};

// By powers of two, or by classes. Ends with null.
extern const char *const size_row_names[];

const char *layer_name(enum layer layer);
// False where the classes are not known. Such a layer is shown by powers of two.
bool layer_has_classes(enum layer layer);

struct size_class size_by_power_of_two(uint64_t size);
struct size_class size_by_class(enum layer layer, uint64_t size);

static inline struct size_class size_row_of(bool by_class, enum layer layer, uint64_t size)
{
    return by_class ? size_by_class(layer, size) : size_by_power_of_two(size);
}
