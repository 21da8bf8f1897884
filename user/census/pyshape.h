// What the files that measure objects share. A measure fails if what it reads makes no sense.
#pragma once

#include "census/pyheap.h"

bool shape_charge_unpooled(Pyheap *heap, struct shape *shape, const struct heap_block *block,
                           uint64_t requested);

// Charges a block, of which so much was asked for. Fails if the block is too small for that.
static inline bool shape_charge(Pyheap *heap, struct shape *shape, const struct heap_block *block,
                                uint64_t requested)
{
    if (block->home != HOME_POOL)
        return shape_charge_unpooled(heap, shape, block, requested);
    shape->cost.bytes += block->usable;
    shape->cost.requested += requested;
    return requested <= block->usable;
}

// The same for a buffer, which is then known to have an owner.
static inline bool shape_own(Pyheap *heap, struct shape *shape, uint64_t address,
                             uint64_t requested)
{
    struct heap_block block;

    if (!address || address >= ADDRESS_LIMIT)
        return false;
    pyheap_block_at(heap, address, &block);
    if (block.home <= HOME_MALLOC)
        pages_mark(heap->pages, block.address, MARK_OWNED);
    return shape_charge(heap, shape, &block, requested);
}

enum trust {
    TRUST_ALL,
    // C's padding after a small field of 0 can hold the rest of a stale pointer.
    TRUST_PADDED,
    TRUST_NONE,
};

// Where references are: `width` words at the start of every `stride` bytes.
struct run {
    uint64_t address, count;
    unsigned stride, width;
    enum trust trust;
};

void pyheap_refer_slowly(Pyheap *heap, struct run run);

static inline void pyheap_refer_to_all(Pyheap *heap, struct run run)
{
    if (heap->refer)
        pyheap_refer_slowly(heap, run);
}

static inline void pyheap_refer_to(Pyheap *heap, uint64_t address)
{
    if (heap->refer && may_be_pointer(address))
        heap->refer(heap->refer_data, address, false);
}

static inline struct run run_of_words(uint64_t address, uint64_t count)
{
    return (struct run){address, count, 8, 1, TRUST_ALL};
}

static inline struct run run_of_guesses(uint64_t address, uint64_t count)
{
    return (struct run){address, count, 8, 1, TRUST_NONE};
}

// pycontainers.c
bool shape_list(Pyheap *heap, const struct pyobject *object, struct shape *shape);
bool shape_dict(Pyheap *heap, const struct pyobject *object, struct shape *shape);
bool shape_set(Pyheap *heap, const struct pyobject *object, struct shape *shape);
bool shape_deque(Pyheap *heap, const struct pyobject *object, struct shape *shape);
bool shape_bytearray(Pyheap *heap, const struct pyobject *object, struct shape *shape);
bool shape_array(Pyheap *heap, const struct pyobject *object, struct shape *shape);
bool shape_ndarray(Pyheap *heap, const struct pyobject *object, struct shape *shape);
// The keys that a class keeps for its instances.
bool shape_class_keys(Pyheap *heap, const struct pyobject *object, struct shape *shape);
// An instance's dict or values. `size` is that of the object, and grows by any values in it.
bool shape_attributes(Pyheap *heap, const struct pyobject *object, struct shape *shape,
                      uint64_t *size);
