// Sums Ruby's objects by class and by internal type.
#pragma once

#include "census/frontier.h"
#include "census/rbheap.h"

#define RECENT_CLASSES 1024

// The objects that have one name and one internal type.
struct rbtype {
    const char *name;
    enum ruby_type internal;
    unsigned index; // below 1 << HOLDER_BITS
    bool is_opaque; // its layout is not known, so its buffers are only those that it points at
    uint64_t count, spilled;
    uint64_t slot_bytes, malloc_bytes, rounding_bytes, nonresident;
    struct saving unused;
};

typedef struct rbtypes {
    Rbheap *heap;
    GPtrArray *all;
    GHashTable *by_key, *by_name;
    struct rbtypes_recent {
        uint64_t key;
        struct rbtype *type;
    } recent[RECENT_CLASSES];
} Rbtypes;

Rbtypes *rbtypes_new(Rbheap *heap);
void rbtypes_free(Rbtypes *types);
struct rbtype *rbtypes_load(Rbtypes *types, uint64_t key);

// From a copy of a slot in use. Null if what is in it makes no sense.
static inline struct rbtype *rbtypes_find(Rbtypes *types, const uint8_t *slot)
{
    const struct ruby_heap_layout *at = &types->heap->at;
    uint64_t flags = word_in(slot, RUBY_FLAGS_AT), class = word_in(slot, RUBY_CLASS_AT);
    enum ruby_type internal = rbflags_type(flags);

    // These have something else there, or no class that a program sees.
    if (internal == TYPE_IMEMO)
        class = rbflags_field(flags, at->memo_kind_mask);
    else if (internal > TYPE_IMEMO || (internal == TYPE_CLASS && flags & at->class_singleton_flag))
        class = 0;

    uint64_t key = class * RUBY_TYPE_COUNT + internal;
    struct rbtypes_recent *recent = &types->recent[(class / 8 + class + internal) % RECENT_CLASSES];
    if (recent->key != key)
        *recent = (struct rbtypes_recent){key, rbtypes_load(types, key)};
    return recent->type;
}

// Adds both tables, the waste of spare capacity, and the total.
void rbtypes_report(const Rbtypes *types, Census *census);
