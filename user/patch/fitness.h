// Whether a process, and which of its threads, can be borrowed with no risk.
#pragma once

#include "base/error.h"

// Fails with the cause and its cure. With `is_ours`, the tracer that it has is heapsnoop.
bool fitness_check(int tid, bool is_ours, GError **error);
// Whether one of our own threads traces it.
bool fitness_is_held(int pid);
// Its threads, as ints, that a stop would not disturb; the least disturbed come first.
GArray *fitness_rank_threads(int pid);
