// Sums a CPython heap by type, and finds what it wastes.
#pragma once

#include "census/pyheap.h"

typedef struct pytally Pytally;

Pytally *pytally_new(Pyheap *heap);
void pytally_free(Pytally *tally);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pytally, pytally_free)

// A block_visitor, for every live block of the heaps that are walked.
void pytally_add_block(void *data, const struct block *block, const uint8_t *copy);
// After those. Reaches the objects that lie in no such heap, and reports types and waste.
void pytally_finish(Pytally *tally, bool shows_values, Census *census);
void pytally_report_holders(Pytally *tally, Census *census);

// How many objects it has come to: in the heaps, or since the search for holders began.
uint64_t pytally_progress(const Pytally *tally);
// The sum of all objects.
const struct shape *pytally_total(const Pytally *tally);
