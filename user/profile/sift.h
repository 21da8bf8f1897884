// Turns the stacks that were walked into those that are shown.
#pragma once

#include "profile/filter.h"

// Leaves out the stacks that the filter turns away, folds wrappers unless the profile's measures
// say `native`, and merges what then reads the same. A stack's key comes to stand for how it reads,
// so it is the same in every process and period. Frames with no line are told apart by their
// offsets only `with_offsets`.
//
// Under a filter, a process's total and live heap become those of the stacks that are kept, and it
// has no sizes.
void profile_sift(Profile *profile, const struct filter *filter, bool with_offsets);

// A stack's key starts as its cut, and takes in those of its frames from the outermost on.
uint64_t frame_key(const struct frame *frame, bool with_offsets);

static inline uint64_t key_with(uint64_t key, uint64_t word)
{
    key = (key ^ word) * 0x9e3779b97f4a7c15;
    return key ^ key >> 29;
}
