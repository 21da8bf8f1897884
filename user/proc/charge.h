// The memory controller's files, v1 and v2. Each function takes a cgroup's directory.
#pragma once

#include "include/charge.h"

#include <stdint.h>

// Whether the cgroup has counters of its own. v2's root has none, nor has one whose parent does not
// hand the controller down.
bool charge_is_counted(const char *directory);
// False if it has none, or has gone.
bool charge_read(const char *directory, struct charge *charge);
// Its own limit; 0 if there is none.
int64_t charge_limit(const char *directory);
// Its usage less the clean page cache.
int64_t charge_unclean(const char *directory);
// In it and below it, since it was made.
int64_t charge_oom_kills(const char *directory);
// The percentage of the last 10 s in which some task waited for memory; NAN if it is not known.
double charge_pressure(const char *directory);
