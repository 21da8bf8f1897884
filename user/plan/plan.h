// Where to probe a file, worked out from the file alone.
#pragma once

#include "elf/cfi.h"
#include "include/interpreters.h"
#include "include/site.h"

struct planned_site {
    struct site site; // but for the file's id
    const char *function;
    uint8_t first_byte;
    uint32_t semaphore; // its file offset, or 0
};

// Why an interpreter's frames cannot be read.
struct frames_gap {
    const char *cause; // null if they can
    const char *notice;
    const char *versions; // that are known
};

struct plan {
    GArray *sites;        // struct planned_site
    GArray *inner_calls;  // uint32_t: the file offsets of the last bytes of the allocator's calls
    GArray *hook_targets; // struct hook_target
    uint32_t layers;      // LAYER_BITs
    GArray *evaluators;   // struct range: the parts of an interpreter's loop
    uint8_t rule_flags;   // for all of its code
    bool has_samples;     // USDT probes that tell of blocks
    bool is_sampler;      // and they are our sampler's
    bool interposes;      // it exports a malloc that takes the C library's place
    const char *runtime;  // such as "py3.11" or "go"; null for plain native code
    const char *gap;      // why allocations in this file will be missed, or null
    struct interpreters interpreters; // with the addresses that the file was linked for
    struct frames_gap frames_gap;
};

enum plan_flag {
    PLAN_FOLLOWS = 1 << 0, // it has what live blocks need too
    PLAN_SAMPLER = 1 << 1, // the file is known to be our sampler, which any file can claim
};

// The strings in a plan are interned.
struct plan *plan_file(Image *image, Cfi *cfi, unsigned flags);
void plan_free(struct plan *plan);
