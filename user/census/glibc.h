// Walks the chunks of glibc's malloc, with no symbols.
#pragma once

#include "census/block.h"
#include "census/memory.h"
#include "profile/census.h"

#define CHUNK_OVERHEAD 8

typedef struct glibc Glibc;

// Null unless the process has a main arena in use. Claims the pages of all arenas.
Glibc *glibc_open(Memory *memory);
void glibc_free(Glibc *glibc);

// Each passes the chunks in use to `visit`, if there is one.
void glibc_walk_arenas(Glibc *glibc, block_visitor visit, void *data);
// For a chunk with a mapping of its own that starts at this page. Returns its size, or 0.
uint64_t glibc_walk_mapped(Glibc *glibc, uint64_t page, block_visitor visit, void *data);

// The chunk that malloc returned this address for.
bool glibc_block_at(Glibc *glibc, uint64_t address, struct heap_block *block);

// The same with no read of the target, if the walk's visitor gave each chunk in use MARK_LOOSE: a
// small one ends where the next mark is. False if there is none near.
static inline bool glibc_block_by_marks(Pages *pages, uint64_t address, struct heap_block *block)
{
    uint64_t in_use = address % GRAIN ? 0 : pages_marks_from(pages, address, MARK_LOOSE);
    uint64_t later = in_use & 1 ? (in_use | pages_marks_from(pages, address, MARK_OWNED)) >> 1 : 0;

    if (later)
        *block =
            (struct heap_block){address, (__builtin_ctzll(later) + 1ULL) * GRAIN - CHUNK_OVERHEAD,
                                CHUNK_OVERHEAD, HOME_MALLOC};
    return later;
}

// Adds its heap and totals. Objects have been charged `resident` bytes, `overhead` among them.
void glibc_report(const Glibc *glibc, uint64_t resident, uint64_t overhead, Census *census);
