// The limit on open files. A failed open looks like a process or a file that has gone, so whoever
// holds descriptors for each of many things asks here, and ends the run before they run out.
#pragma once

#include "base/error.h"

#define NOFILE_RAN_OUT "heapsnoop has run out of open files; raise `ulimit -n`"

// Takes all that the hard limit allows but for a reserve. False if that is too little for any run.
bool nofile_raise(GError **error);
// In a child that is about to exec.
void nofile_restore(void);

// Once false, it stays so.
bool nofile_suffices(GError **error);
// For taking the probes out, naming stacks and writing the result.
void nofile_use_reserve(void);
