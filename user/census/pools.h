// How full the pools, or pages, are that hold blocks of one size.
#pragma once

#include "profile/census.h"

struct pool_sum {
    uint64_t blocks, free_blocks;
    uint64_t used, full, empty; // pools
};

static inline void pool_sum_add(struct pool_sum *sum, uint64_t blocks, uint64_t room)
{
    sum->blocks += blocks;
    sum->free_blocks += blocks ? room - blocks : 0;
    ++*(!blocks ? &sum->empty : blocks == room ? &sum->full : &sum->used);
}

static inline void pool_sum_report(const struct pool_sum *sum, unsigned size,
                                   struct census_row *row)
{
    census_add(row, OF_COUNT, sum->blocks);
    census_add(row, OF_BYTES, sum->blocks * size);
    census_add(row, OF_FREE_BLOCKS, sum->free_blocks);
    census_add(row, OF_USED_POOLS, sum->used);
    census_add(row, OF_FULL_POOLS, sum->full);
    census_add(row, OF_EMPTY_POOLS, sum->empty);
}
