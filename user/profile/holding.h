// What is alive at the end of a period. These are levels, and cover all the time that a process
// has been watched.
#pragma once

#include "profile/amount.h"

#include <stdint.h>

#define HOLDING_STEPS 16 // equal parts of that time
#define LIFETIME_ROWS 48 // row N holds those from 2^N ns up to twice that

enum trend {
    TREND_UNJUDGED,
    TREND_CHURN,
    TREND_PLATEAU,
    TREND_GROWING,
};

struct verdict {
    enum trend trend;
    bool has_surviving;
    struct amount surviving; // the share of what was live at half time that still is
    struct amount rate;      // bytes a minute; 0 unless it grows
};

// Of a stack, a range of sizes, or a whole process.
struct holding {
    struct amount blocks, bytes;
    // Not of sizes
    struct amount peak_bytes;      // at the moment when the process's heap was largest
    struct amount temporary_calls; // whose block its thread freed before it allocated another
    struct amount allocated_bytes; // in all that time
    double young_blocks;           // that --older leaves out of `blocks`
    float born[HOLDING_STEPS];     // the live bytes, by the step in which they were allocated
    float history[HOLDING_STEPS];  // the bytes that were live at the end of each step
    struct verdict verdict;        // a sum needs one of its own
};

void holding_add(struct holding *sum, const struct holding *part);
// The same, where either may be null for blocks that were not followed. Free the sum with g_free.
void holding_merge(struct holding **sum, const struct holding *part);
// Moves its steps to the end of a longer time, of which its own is this share.
void holding_squeeze(struct holding *holding, double share);

static inline bool holding_grows(const struct holding *holding)
{
    return holding && holding->verdict.trend == TREND_GROWING;
}

struct heap {
    struct holding total;
    double seconds;
    bool has_history;     // a short watch has none, and only the blocks' ages can tell of growth
    bool has_temporaries; // they cannot be told once a sampler has thinned out
    struct amount lifetimes[LIFETIME_ROWS]; // of the blocks that have been freed
    float anonymous_rss[HOLDING_STEPS];     // like `history`
    int64_t file_rss;                       // at the last step
    bool has_ended;                         // so these are the blocks that it never freed
    unsigned followed, growing;             // processes, once they have been judged
    bool lacks_members; // of a group: some that run were not followed, so the RSS here is short
};

// Both for the same time.
void heap_add(struct heap *sum, const struct heap *part);
// Makes it end a time of so many seconds.
void heap_squeeze(struct heap *heap, double seconds);
