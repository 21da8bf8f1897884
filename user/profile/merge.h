// Adds up profiles of different times or machines.
#pragma once

#include "profile/census.h"

// What one measured and the other did not, such as "size classes"; NULL if they can be merged.
const char *profile_mismatch(const Profile *a, const Profile *b);

// Adds a profile that ends no earlier; neither is grouped. A process that is in both has its calls
// summed, and keeps the later live heap. Time that both cover counts once.
void profile_merge(Profile *sum, const Profile *later, bool is_same_run);
// Takes over the later censuses, which replace any of the same process.
void censuses_merge(GPtrArray *sum, GPtrArray *later);
