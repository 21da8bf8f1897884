// The figures that a stack can be weighed by.
#pragma once

#include "profile/profile.h"

enum weight {
    WEIGHT_CALLS,
    WEIGHT_BYTES,
    WEIGHT_BLOCKS,
    WEIGHT_LIVE,
    WEIGHT_PEAK,
    WEIGHT_COUNT,
};

#define WEIGHT_BIT(weight) (1U << (weight))

// As --weight takes them. Ends with null.
extern const char *const weight_names[];
// As JSON and CSV name them.
extern const char *const weight_fields[WEIGHT_COUNT];

// `holding` may be null, which weighs nothing.
struct amount weigh(const struct tally *tally, const struct holding *holding, enum weight weight);
// False for first touches beside requests, which are in no total and would count their memory
// twice.
static inline bool row_has_weight(const struct process *process, const struct row *row)
{
    return row->layer != LAYER_TOUCH || process_counts_touches(process);
}

// The WEIGHT_BITs of what was measured: in one process, and in any.
unsigned process_weights(const struct process *process);
unsigned profile_weights(const Profile *profile);
