// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The sampler's hooks, and the memory that it has in a process.
#pragma once

#include "counts.h"
#include "site.h"

// X(CONSTANT, name, how many). The sampler defines hook_NAME_00 and so on, each with a link of its
// own. "Plain" ones take just a size, and call no other entry point.
#define HOOK_SHAPES(X)                                                                             \
    X(PLAIN, plain, 1)                                                                             \
    X(GENERAL, general, 64)                                                                        \
    X(NEW, new, 16)          /* may throw */                                                       \
    X(OVERFLOW, overflow, 1) /* goes on to another hook, unless the size overflows */              \
    X(FREE, free, 32)                                                                              \
    X(PY_PLAIN, py_plain, 4)                                                                       \
    X(PY_GENERAL, py_general, 8)                                                                   \
    X(PY_FREE, py_free, 4)

#define SHAPE_CONSTANT(constant, name, count) SHAPE_##constant,
enum hook_shape {
    HOOK_SHAPES(SHAPE_CONSTANT) SHAPE_COUNT
};

#define LINK_RANGE(constant, name, count)                                                          \
    FIRST_##constant, LAST_##constant = FIRST_##constant + (count) - 1,
enum {
    HOOK_SHAPES(LINK_RANGE) LINK_COUNT
};

// A process has at most these two allocators hooked.
enum bank {
    BANK_MALLOC,
    BANK_PYTHON,
    BANK_COUNT,
};

enum link_flag {
    LINK_STORES_BLOCK = 1 << 0,  // through its first argument, and returns 0
    LINK_IN_PLACE = 1 << 1,      // returns the size that the block now has
    LINK_ALWAYS_FREES = 1 << 2,  // the old block, even if it fails
    LINK_NEEDS_NO_FREE = 1 << 3, // its blocks can go with their heap
};

#define HOOK_ARGUMENTS 5

// What a hook stands in front of. It never changes, since the program may keep a hook's address.
struct hook_link {
    __u64 real;
    __u64 attempt; // for operator new: malloc, or aligned_alloc if it takes an alignment
    __u64 largest; // for pymalloc, which leaves empty and larger requests to malloc; else 0
    __u8 size, count, block, alignment; // the arguments, numbered from 1; 0 if there is none
    __u8 flags;
    __u8 bank;
    __u8 padding[2];
};

#define SAMPLER_PAGE 4096
#define PAGE_ALIGNED __attribute__((aligned(SAMPLER_PAGE)))

#define THREAD_BITS 13
#define FILTER_SIZE (1 << 19)
#define FILTER_STUCK 0xff
// The buckets form tiers, and a block goes into the first that has room. So a few thousand blocks
// touch few pages, wherever they lie.
#define TIER_0_BITS 9
#define TIER_1_BITS 11
#define TIER_2_BITS 14
#define BUCKET_COUNT ((1 << TIER_0_BITS) + (1 << TIER_1_BITS) + (1 << TIER_2_BITS))
#define BUCKET_SIZE 16

// Slots are given by their offsets, and 0 is one that nobody owns.
struct sampler_thread {
    __u64 pointer;
    __u64 outer; // the frame of a hook whose function may call further hooks, or 0
    __u32 slots[BANK_COUNT];
} __attribute__((aligned(64)));

// Private to a process. A fork inherits all but `own`.
struct sampler_private { // NOLINT(clang-analyzer-optin.performance.Padding): each part is mapped
    struct hook_link links[LINK_COUNT];
    __u64 keeps_hooks; // for this and later runs of heapsnoop: it was hooked from birth
    struct {
        __u8 filter[FILTER_SIZE]; // how many remembered blocks share these address bits
        __u64 buckets[BUCKET_COUNT][BUCKET_SIZE];
        __u64 interval; // as last seen, for a fork to start from
        __u64 count;
    } blocks PAGE_ALIGNED;
    struct {
        struct sampler_thread threads[1 << THREAD_BITS];
        // Their slots again, for the fast paths, but 0 while there is an `outer`
        __u32 quick[1 << THREAD_BITS][BANK_COUNT];
        __u32 common[BANK_COUNT];
        __u32 leader;     // the first slot that the process got
        __u32 refused_at; // the last `vacancies` at which there was no slot
    } own PAGE_ALIGNED;
};

#define FIRST_LARGE_BIT 10
#define LARGE_ROWS 37
#define LARGE_COLUMNS 129 // size_key() tells 8 by 16 sizes apart, and the power of two
#define STRIP_COLUMNS 16
#define ROW_STRIPS (LARGE_COLUMNS / STRIP_COLUMNS)
#define LEAST_INTERVAL 16
#define MOST_INTERVAL (1ULL << 32)
#define BRAKE_GRANT 32

// The counts of one thread in one bank, which only grow. Threads that find no slot free share their
// process's common one.
struct slot {
    __u64 owner;     // the thread pointer; heapsnoop clears it to have the countdown drawn again
    __u64 countdown; // bytes to the next sample
    __u64 drawn_for; // the interval
    __u64 random;
    __u64 oversize;
    __u32 bank;
    __u32 leads;    // it is its process's first, and has the next three for all threads
    __u64 interval; // the mean bytes between samples; 0 takes every block
    __s64 grant;    // samples until the sampler doubles the interval by itself
    __u64 remembered;
    __u64 small[EXACT_SIZE_LIMIT + 1];
    struct count powers[LARGE_ROWS];      // the last column
    __u16 strips[LARGE_ROWS][ROW_STRIPS]; // where the others are in the pool; 0 until they are used
} PAGE_ALIGNED;

#define MAX_SLOTS 2048
#define MAX_STRIPS 40960

// Shared by heapsnoop, a process and its forks. Any of them can write anything here, so an index
// is read once, and checked against a constant.
struct sampler_shared {
    __u64 min_size, max_size;
    __u64 seed;
    __u64 uncounted; // calls in processes that found no slot, or no strip
    __s64 first_grant;
    __u32 vacancies; // changes when slots become free
    __u8 layers[BANK_COUNT];
    __u8 is_exact; // every block and every free is reported, and none is remembered
    __u8 taken[MAX_SLOTS];
    __u64 strips_taken[MAX_STRIPS / 64]; // a bit for each
    struct slot slots[MAX_SLOTS];
    struct count strips[MAX_STRIPS][STRIP_COLUMNS];
};

// The code comes first, and the two parts follow it.
#define SAMPLER_CODE_SIZE 0x10000 // as in sampler.ld
struct sampler_memory {
    struct sampler_private private;
    struct sampler_shared shared;
};

static inline _Bool is_strip(__u32 index)
{
    return index && index < MAX_STRIPS;
}

static inline void strip_release(struct sampler_shared *shared, __u32 index)
{
    __atomic_and_fetch(&shared->strips_taken[index / 64], ~(1ULL << index % 64), __ATOMIC_RELEASE);
}

static inline __u32 large_column(__u64 size, __u32 top_bit)
{
    if (!(size & (size - 1)))
        return LARGE_COLUMNS - 1;
    return ((size - 1) >> (top_bit - 3) & 7) << 4 | ((size - 1) & 15);
}

// The size_key() of the sizes in a column.
static inline __u64 large_key(__u32 top_bit, __u32 column)
{
    if (column == LARGE_COLUMNS - 1)
        return 2ULL << top_bit;
    return ((8ULL + (column >> 4)) << (top_bit - 3) | (column & 15)) + 1;
}

static_assert(sizeof(struct sampler_memory) < 40000000, "it counts against a later `ulimit -v`");
static_assert(1ULL << (FIRST_LARGE_BIT + LARGE_ROWS) == IMPOSSIBLE_SIZE, "a row for each size");
static_assert(EXACT_SIZE_LIMIT >> FIRST_LARGE_BIT == 1, "the first row follows the exact sizes");
