// Reads what a running process's heap holds, from outside and with no probe.
#pragma once

#include "base/error.h"
#include "profile/census.h"

struct census_options {
    bool holders;
    bool pause;
    bool shows_values;
    // If set, it is called many times a second, on the caller's thread. False cancels the census.
    bool (*progress)(void *data, const char *stage, uint64_t objects);
    void *progress_data;
};

// It may take seconds, and may run on any thread. A process with no runtime that can be read gets
// totals, but no types. The container in `about` is left for the caller.
Census *census_take(int pid, const struct census_options *options, GError **error);
// One that says only which process it is.
Census *census_describe(int pid, GError **error);
