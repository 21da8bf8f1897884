// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The blocks that are alive, and how much each stack holds.
#pragma once

#include <linux/types.h>

#define BLOCKS_OF_OWN_SAMPLERS (1 << 16) // a program's, each of which stands for some 512 KiB
#define BLOCKS_OF_SAMPLERS (1 << 18)     // where they are not what the run is for
#define BLOCKS_UNDER_BUDGET (1 << 20)
#define BLOCKS_WHEN_EXACT (1 << 22)
#define MAX_HOLDERS (1 << 18)

// A sample stands for a number of calls that is seldom whole, and its variance can be huge.
#define CALL_UNITS 256
#define SPREAD_SHIFT 10

// With a layer: the figure comes from a sampler's probes, and not from those on the allocator.
#define FROM_SAMPLER 0x8000

struct block_key {
    __u64 address;
    __u32 process;
    __u32 padding;
};

struct block {
    __u64 stack; // 0 if there is none
    __u64 born_ns;
    __u64 weight; // the bytes that it stands for
    __u64 size : 48;
    __u64 layer : 16;
};

struct holder_key {
    __u64 stack;
    __u32 process;
    __u32 layer;
};

// `at_peak` is brought up to date only when `bytes` is about to change: if `peaks` differs from the
// process's, a peak has come since, and `bytes` is what it held then.
struct holder {
    __s64 bytes;
    __s64 at_peak;
    __u64 peaks;
    __u64 allocated;   // bytes
    __u64 spread;      // their variance
    __u64 missed;      // bytes that were found freed only when their address came again
    __u64 misses;      // how often
    __u64 temporaries; // of use only while every block is seen
};

// What a process holds in all.
struct process_heap {
    __s64 bytes, peak;
    __u64 peaks;
    __u32 doubts; // enum doubt
    __u32 has_mappings;
};

enum doubt {
    DOUBT_PROBES = 1 << 0, // frees may have passed while the allocator's probes were not armed
    DOUBT_ALL = 1 << 1,    // or while nothing was counted at all
};

// Mappings are unmapped in any parts, so user space keeps them. One range goes and another comes;
// either may be empty. With no stack of its own, the new one takes the place of the old.
struct mapping_event {
    __u64 old_start, old_length;
    __u64 start, length;
    __u64 stack;
    __u64 time_ns;
    __u32 process;
    __u32 is_counted; // as a request, whose stack that is
};
