// The largest tmpfs files of one cgroup, and who wrote them, kept so that they outlast a kill.
#pragma once

#include "kernel/memcg.h"
#include "trace/residents.h"
#include "trace/tenants.h"

typedef struct spools Spools;

// Borrows its arguments. `writers` is from writers_open(); `memcg` may be null.
Spools *spools_new(const struct tenant *tenant, const Residents *residents, int writers,
                   Memcg *memcg);
void spools_free(Spools *spools);

// Holds on to the mounts that the residents see, and lets go of all others.
void spools_follow(Spools *spools);
// Whether it holds mounts for a process that has gone.
bool spools_are_stale(const Spools *spools);
void spools_add_writer(Spools *spools, uint64_t file, struct actor writer);
// Looks for the files now and then, for the sake of those that vanish with their process.
void spools_poll(Spools *spools, const struct charge *charge);
// Looks for them now.
void spools_describe(Spools *spools, Account *account);
