// Walks the chunks of glibc's malloc, with no symbols.
#pragma once

#include "census/block.h"
#include "census/memory.h"
#include "profile/census.h"

typedef struct glibc Glibc;

// NULL unless the process has a main arena in use. Claims the pages of all arenas.
Glibc *glibc_open(Memory *memory);
void glibc_free(Glibc *glibc);

// Each passes the chunks in use to `visit`, if there is one.
void glibc_walk_arenas(Glibc *glibc, block_visitor visit, void *data);
// For a chunk with a mapping of its own that starts at this page. Returns its size, or 0.
uint64_t glibc_walk_mapped(Glibc *glibc, uint64_t page, block_visitor visit, void *data);

// The chunk that malloc returned this address for.
bool glibc_block_at(Glibc *glibc, uint64_t address, struct block *block);

// Adds its heap and totals. Objects have been charged `resident` bytes, `overhead` among them.
void glibc_report(const Glibc *glibc, uint64_t resident, uint64_t overhead, Census *census);
