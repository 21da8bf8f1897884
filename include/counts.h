// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The aggregates. BPF adds to one of two tables while user space empties the other.
#pragma once

#include <linux/types.h>

#define COUNT_ENTRIES 65536
#define COUNT_ENTRIES_WAKE (COUNT_ENTRIES / 4)
#define COUNT_ENTRIES_STACKS (COUNT_ENTRIES * 3 / 4) // the rest is kept for sizes
#define EXACT_SIZE_LIMIT 1280

enum count_kind {
    COUNT_SIZE,     // `what` is size_key()
    COUNT_STACK,    // `what` is the stack's id
    COUNT_TOTAL,    // never in the kernel's tables: the sum of the sizes
    COUNT_OVERSIZE, // requests that cannot succeed
    COUNT_LIFETIME, // `calls`, in CALL_UNITS, were freed after about 2^`what` ns; `bytes` is their
                    // spread
    COUNT_COST,     // `calls` traps took `bytes` ns; `what` is their cost_marks, or for
                    // LAYER_TOUCH the touch_shift that they led to
    COUNT_CPU,      // in a window, a thread ran for `bytes` ns and went to sleep `calls` times
    COUNT_PERIOD, // closes a window of `what` ns; since the last, `calls` ns have passed, in which
                  // the process ran its own code for `bytes` ns and slept `lane` times
};

enum cost_mark {
    COST_VARIED = 1 << 0,   // in varied code
    COST_DOUBTFUL = 1 << 1, // another tracer may have added to it
};

// With a layer, for what samples stand for. Calls are in CALL_UNITS.
#define COUNT_WEIGHTED 0x100
#define COUNT_SPREAD 0x200 // the variances of the same, less SPREAD_SHIFT bits

struct count_key {
    __u64 what;
    __u32 process;
    __u32 window; // 0 while every call is seen
    __u32 lane;   // the thread in a window; else the CPU, so that threads share no counter
    __u16 kind;
    __u16 layer;
};

struct count {
    __u64 calls;
    __u64 bytes;
};

// One cache line for each CPU: the programs that are using each table now.
struct count_writers {
    __u64 active[2];
    __u64 padding[6];
};

// Stands for all sizes that share a power of two, a size class in every allocator, and a remainder
// by 16 (which is what glibc's waste depends on). `top_bit` is log2(size - 1).
static inline __u64 size_key(__u64 size, __u32 top_bit)
{
    if (size <= EXACT_SIZE_LIMIT || (size & (size - 1)) == 0)
        return size;
    __u64 middle = ((1ULL << (top_bit - 3)) - 1) & ~15ULL;
    return ((size - 1) & ~middle) + 1;
}

static_assert(sizeof(struct count_key) == 24, "keys are hashed whole, so they have no padding");
