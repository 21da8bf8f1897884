// The objects that a traversal has yet to visit, each with the holder that led to it.
#pragma once

#include <glib.h>
#include <stdint.h>

#define HOLDER_BITS 20
#define NEAR_BITS 16 // of an address, which sorting leaves in no order

struct frontier {
    uint64_t *steps;
    size_t count, room;
};

static inline void frontier_add(struct frontier *frontier, uint64_t address, unsigned holder)
{
    if (frontier->count == frontier->room) {
        frontier->room = MAX(frontier->room * 2, 1024);
        frontier->steps = g_renew(uint64_t, frontier->steps, frontier->room);
    }
    frontier->steps[frontier->count++] = address / 8 << HOLDER_BITS | holder;
}

static inline uint64_t step_address(uint64_t step)
{
    return (step >> HOLDER_BITS) * 8;
}

static inline unsigned step_holder(uint64_t step)
{
    return step % (1U << HOLDER_BITS);
}

// Brings together what is near in the target, so that a page is read once however the objects in it
// were come by.
void frontier_sort(struct frontier *frontier);
void frontier_clear(struct frontier *frontier);
