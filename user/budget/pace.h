// Chooses how thinly a process's sampler is to sample, from what it has just counted and cost.
#pragma once

#include "include/counts.h"

#include <stdint.h>

#define PACE_SIZE_GROUPS 48

struct pace {
    double budget; // a share of one CPU
    double credit_ns;
    double sample_ns; // for a block's allocation and its free
};

// What has happened since the last step.
struct pace_look {
    double elapsed_ns;
    double sampler_ns, sampler_traps;
    double other_ns;                      // on probes that are not the sampler's
    struct count sizes[PACE_SIZE_GROUPS]; // by the number of bits in the size
    uint64_t interval;                    // as it is now, since the sampler may have raised it
    uint64_t remembered;
};

struct pace_order {
    uint64_t interval;
    int64_t grant;
};

struct pace pace_start(double budget);
// The samples that its credit pays for.
int64_t pace_grant(const struct pace *pace);
struct pace_order pace_step(struct pace *pace, const struct pace_look *look);
