// Recognises the pages of Ruby's slots by their first word, so it needs no symbols; and sums how
// full they are.
#pragma once

#include "census/pools.h"
#include "census/rbheap.h"

#define RUBY_SLOT_SIZES (RUBY_MOST_SLOT / 8 + 1)

struct rbpage {
    uint64_t body, record;
    uint64_t start;             // of its first slot
    uint32_t slot_bytes, slots; // 0 in a page that waits to be given a size
};

struct rboccupancy {
    // By bytes / 8.
    struct pool_sum sizes[RUBY_SLOT_SIZES];
    uint32_t most_slots[RUBY_SLOT_SIZES]; // in one page
    uint64_t resident, empty_resident;
};

bool rbpage_at(Rbheap *heap, uint64_t body, struct rbpage *page);
// If a block of the transient heap starts here, claims it and returns its size; else 0.
uint64_t rbpage_claim_transient(Rbheap *heap, uint64_t address);

void rboccupancy_add(struct rboccupancy *occupancy, Rbheap *heap, const struct rbpage *page,
                     uint32_t live);
// Adds its heap, size classes, waste and totals.
void rboccupancy_report(const struct rboccupancy *occupancy, const Rbheap *heap, Census *census);
