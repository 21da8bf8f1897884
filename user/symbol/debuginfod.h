// Fetches debug files from the servers in DEBUGINFOD_URLS. For one thread at a time.
#pragma once

#include "base/error.h"

typedef struct debuginfod Debuginfod;

// Sets limits in the environment, so call it while there is one thread, and after any fork of a
// command.
Debuginfod *debuginfod_open(GError **error);
void debuginfod_close(Debuginfod *debuginfod);

// A descriptor, or -1. `debuginfod` may be null.
int debuginfod_fetch(Debuginfod *debuginfod, const char *build_id);
// The errno that made it stop asking, or 0.
int debuginfod_failure(const Debuginfod *debuginfod);
