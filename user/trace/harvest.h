// Reads the counts of a sampler's slots. The process can write anything there, so an index that
// is read is checked.
#pragma once

#include "budget/pace.h"
#include "include/hooks.h"

#include <glib.h>

// A slot, and its counts as they were when they were last taken.
struct slot_reading {
    uint32_t index;
    uint64_t oversize;
    uint64_t small[EXACT_SIZE_LIMIT + 1];
    struct count powers[LARGE_ROWS];
    struct count *large[LARGE_ROWS]; // null for a row that has no strip
};

struct harvest {
    uint32_t process;
    uint64_t min_size, max_size;
    const uint8_t *layers;      // by bank
    GArray *keys, *counts;      // what is new, for a struct count_batch
    uint64_t calls[BANK_COUNT]; // of all sizes
    struct pace_look *look;     // its sizes are added to
};

void slot_reading_free(void *data);
void harvest_slot(struct harvest *harvest, struct slot_reading *reading,
                  const struct sampler_shared *shared);
void harvest_add(struct harvest *harvest, enum count_kind kind, enum layer layer, uint64_t what,
                 struct count count);
