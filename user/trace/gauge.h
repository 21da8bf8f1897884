// The last minute of a cgroup's counters, and of those of each ancestor that limits it.
#pragma once

#include "profile/account.h"
#include "trace/tenants.h"

typedef struct gauge Gauge;

// Borrows the tenant.
Gauge *gauge_new(const struct tenant *tenant);
void gauge_free(Gauge *gauge);

// False if the cgroup has gone.
bool gauge_read(Gauge *gauge);
// Takes the kernel's own reading at a kill in place of all that are later. False if its parts do
// not add up, and those of the reading before it stand in for them.
bool gauge_add_kill(Gauge *gauge, const struct oom_kill *kill, int64_t victim_growth);
// Adds the kinds of slab, which v1 does not publish, to the last reading.
void gauge_add_slab(Gauge *gauge, const struct charge *charge);

// These need a reading.
const struct charge *gauge_charge(const Gauge *gauge);
// How full the fullest of its limits is, from 0 to 1. One counts only if the cgroup has at least
// that share of what is held under it.
double gauge_fill(const Gauge *gauge, double least_share);
struct standing gauge_standing(const Gauge *gauge);
// The standing, the times, the peaks and the history.
void gauge_describe(const Gauge *gauge, Account *account);
