// Recognises pymalloc's pools by their headers, so it needs no symbols.
#pragma once

#include "census/block.h"
#include "census/memory.h"
#include "profile/census.h"

typedef struct pymalloc Pymalloc;

Pymalloc *pymalloc_new(Memory *memory, unsigned pool_bits, unsigned arena_bits);
void pymalloc_free(Pymalloc *pymalloc);

// If a pool starts at this page, visits its live blocks and returns its size; else 0. Pools must
// come in order of address.
uint64_t pymalloc_walk_pool(Pymalloc *pymalloc, uint64_t page, block_visitor visit, void *data);
// After the last pool. Returns whether there was any.
bool pymalloc_finish(Pymalloc *pymalloc);

// The size of the blocks in the pool around an address that the walk has yet to come to, or 0.
unsigned pymalloc_peek(Pymalloc *pymalloc, uint64_t address);

// Adds its heap, size classes, waste and totals. Objects have been charged `charged` bytes.
void pymalloc_report(const Pymalloc *pymalloc, uint64_t charged, Census *census);
