// Grouping and ordering.
#pragma once

#include "profile/profile.h"

enum sort {
    SORT_BYTES,
    SORT_CALLS,
    SORT_RSS,
    SORT_GROWTH,
    SORT_COST,
    SORT_PID,
    SORT_NAME,
    SORT_LIVE,
    SORT_COUNT,
    // These come only from a weight, and have no names.
    SORT_BLOCKS,
    SORT_PEAK,
};

// Both end with null.
extern const char *const group_names[], *const sort_names[];

// What the processes of one group have in common.
uint64_t group_key(const struct process *process, enum group group);
// A key of several processes is this name's address, so it lasts only while the name is held.
const char *group_name(const struct process *process, enum group group);
// A copy with one entry for each group, in order.
Profile *profile_arranged(const Profile *profile, enum group group, enum sort sort);

// Negative if `a` comes first: by calls if that is the key, else by bytes.
int tally_order(const struct tally *a, const struct tally *b, enum sort sort);
// Likewise: growing ones first and then by live bytes, or by live bytes alone. 0 for other keys.
int holding_order(const struct holding *a, const struct holding *b, enum sort sort);
// What part of `all` it is, by the same measure.
double tally_share(const struct tally *part, const struct tally *all, enum sort sort);

// These borrow the rows. Sizes go by layer and size; stacks by holding_order(), then by
// tally_order().
GPtrArray *process_sizes(const struct process *process);
GPtrArray *process_stacks(const struct process *process, enum sort sort);
