// Follows a series of profiles, for a live view.
#pragma once

#include "profile/profile.h"

typedef struct history History;

History *history_new(void);
void history_free(History *history);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(History, history_free)

// Adds a period to the totals, and gives its processes their recent RSS and its smoothed growth.
// A process that has ended departs after a few seconds, unless its id is `kept`.
void history_add(History *history, Profile *period, uint32_t kept);
// Adds to the period the processes that have ended and not yet departed, with no calls.
void history_recall_ended(const History *history, Profile *period);
// One group's totals since the start, or null.
struct process *history_total(const History *history, enum group group, uint64_t key);
// Those of each process up to the end of `last`. The departed are summed by name and container.
Profile *history_profile(const History *history, const Profile *last);
