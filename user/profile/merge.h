// Adds up profiles of different times or machines.
#pragma once

#include "profile/census.h"

// What one measured and the other did not, such as "size classes"; null if they can be merged.
const char *profile_mismatch(const Profile *a, const Profile *b);
// Likewise, of the options that decide only which calls count, and how their stacks read.
const char *profile_other_scope(const Profile *a, const Profile *b);

// A run's later file holds all that its earlier ones did. For profiles from the latest back, this
// removes the processes of runs that have been seen. `seen` starts empty, and frees the strings
// that it gains.
void profile_drop_superseded(Profile *profile, GHashTable *seen);

typedef struct merger Merger;

// Borrows the sum, which is not grouped. The periods of one run follow each other, and agree on
// the ids of processes.
Merger *merger_new(Profile *sum, bool is_same_run);
void merger_free(Merger *merger);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Merger, merger_free)

// Adds a profile that ends no earlier. A process that is in both has its calls summed, and keeps
// the later live heap. Time that both cover counts once.
void merger_add(Merger *merger, const Profile *later);

// Of those of one process, leaves the last in the list.
void censuses_keep_latest(GPtrArray *censuses);
