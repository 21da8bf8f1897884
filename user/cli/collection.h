// Saved profiles, read and merged into one.
#pragma once

#include "cli/options.h"
#include "pprof/pprof.h"

// Reads the files, which are strings, and keeps what the options' target and filter match.
Loaded *collection_load(const GPtrArray *paths, const struct options *options, GError **error);
