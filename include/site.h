// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A probed instruction: where its arguments are and when a hit counts. The attach cookie is the
// site's index.
#pragma once

#include "unwind.h"

#define MAX_SITES 16384
#define MAX_INNER_CALLS 131072
#define PYMALLOC_LIMIT 512
#define IMPOSSIBLE_SIZE (1ULL << 47)

enum layer {
    LAYER_GLIBC,
    LAYER_MUSL,
    LAYER_JEMALLOC,
    LAYER_TCMALLOC,
    LAYER_MIMALLOC,
    LAYER_MALLOC, // some other implementation of malloc
    LAYER_PYMALLOC,
    LAYER_MMAP,
    LAYER_TOUCH, // no requests, but the memory that page faults brought in
    LAYER_RUBY,  // object slots, which no sampler can stand in front of
    LAYER_COUNT,
};

#define LAYER_BIT(layer) (1U << (layer))
#define LIBC_LAYERS (LAYER_BIT(LAYER_GLIBC) | LAYER_BIT(LAYER_MUSL))

// base + index * scale + constant, or the word at that address
struct operand {
    __s32 constant;
    __u8 base; // enum reg
    __u8 index;
    __u8 scale;
    __u8 loaded;
};

enum site_flag {
    SITE_FORWARDS = 1 << 0,         // may pass the request on to another site
    SITE_RESIZES = 1 << 1,          // `subject` is the old block
    SITE_ALIGNS = 1 << 2,           // `subject` is the alignment
    SITE_IF_EQUAL = 1 << 3,         // a guard, which counts only when its compare found equality
    SITE_IN_CALLER = 1 << 4,        // inlined, so the site's own function is the first frame
    SITE_STEPPED = 1 << 5,          // the kernel cannot emulate the instruction
    SITE_JUMPS_TO_PLAIN = 1 << 6,   // has a tail call to a site without SITE_ALIGNS
    SITE_JUMPS_TO_ALIGNED = 1 << 7, // has one to a site with it
    // In the mmap layer, `size`, `count` and `subject` are mmap's length, protection and flags,
    // and `extra` its address, or:
    SITE_MREMAP = 1 << 8,      // the new size, the old size and the old address
    SITE_BRK = 1 << 9,         // the new end of the heap
    SITE_MUNMAP = 1 << 10,     // the length, nothing, and the address
    SITE_FREES_CODE = 1 << 11, // no allocation: Python is about to free a code object
    // For live blocks
    SITE_FREES = 1 << 12,          // `subject`
    SITE_FOLLOWED = 1 << 13,       // it has a return probe too, unless SITE_THROWS
    SITE_RETURNS_STATUS = 1 << 14, // and stores the block where `extra` points
    SITE_IN_PLACE = 1 << 15,       // resizes a block and returns its size
    SITE_UNFOLLOWED = 1 << 16,     // its block, or the free of it, cannot be seen
    SITE_OUR_SAMPLER = 1 << 17,
    // Just after the system call in mmap or mremap: its second and third arguments are `count` and
    // `size`, its first `subject`, and its result `extra`.
    SITE_RESULT = 1 << 18,
    SITE_DOUBLES = 1 << 19, // the size is `count`, doubled `size` times
    // A return probe would turn an exception into an abort, so each `ret` is a SITE_RETURNS.
    SITE_THROWS = 1 << 20,
    SITE_RETURNS = 1 << 21,
};

// Those of include/sampler.h. Their arguments are `subject`, `size`, `count` and `extra`.
enum usdt_probe {
    PROBE_NONE,
    PROBE_ALLOC,
    PROBE_FREE,
    PROBE_UNFREE,
    PROBE_MISSED,
    PROBE_CLAIM,
};

#define COOKIE_RETURN (1ULL << 32)

struct site {
    struct operand size;
    struct operand count;
    struct operand subject;
    struct operand extra;
    struct unwind_rule rule;
    struct file_place place;
    __u32 layer;
    __u32 flags;
    __u32 activity;                // changes with each hit in a process that is being sampled
    __u32 probe;                   // enum usdt_probe
    __u32 has_return, surveyed_in; // another tracer's return probe, and when that was looked for
};

static inline int site_takes_return_probe(const struct site *site)
{
    return (site->flags & (SITE_FOLLOWED | SITE_THROWS)) == SITE_FOLLOWED;
}

static_assert(sizeof(struct site) % 8 == 0, "so that a mapped array of them has no gaps");
