// The processes of one cgroup, with what must be known of each once it has gone.
#pragma once

#include "profile/account.h"

typedef struct residents Residents;

// Borrows the directory.
Residents *residents_new(const char *directory);
void residents_free(Residents *residents);

// Reads who is there, and how large. Their shares of common pages are measured if `in_full`, and
// otherwise now and then.
void residents_poll(Residents *residents, bool in_full);
// Forgets those that were missing at the last poll.
void residents_sweep(Residents *residents);
void residents_add_program(Residents *residents, const struct sighting *sighting);
// Returns how much the victim has grown since the last poll.
int64_t residents_add_victim(Residents *residents, const struct oom_kill *kill);
// Takes the census.
void residents_add_census(Residents *residents, Census *census);

// As ints, largest first, as of the last poll.
GArray *residents_pids(const Residents *residents, int64_t least_anonymous);
// Its pid is 0 if the process is none of them.
struct actor residents_actor(const Residents *residents, int pid);
// Adds the living and the victims that no account has yet had, and their page tables if the
// kernel has not counted them.
void residents_describe(Residents *residents, Account *account);
