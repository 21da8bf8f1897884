// Whether a process, and which of its threads, can be borrowed with no risk.
#pragma once

#include "base/error.h"

// Fails with the cause and its cure. With `is_ours`, the tracer that it has is heapsnoop.
bool fitness_check(int tid, bool is_ours, GError **error);
// Whether one of our own threads traces it.
bool fitness_is_held(int pid);

// A signal that is ignored, such as SIGCHLD, is queued all the same if it is addressed to a traced
// thread, and may then interrupt another thread.
enum exposure {
    EXPOSED_NOT,
    EXPOSED_AS_LEADER,
    EXPOSED_AS_PARENT,
    EXPOSED_TO_HARM, // a stop would change what its system call does
};

struct candidate {
    int tid;
    enum exposure exposure;
    unsigned rank;
};

struct candidate fitness_of_thread(int pid, int tid);
// A thread in the middle of a long write shows as running while it copies. This watches it for a
// while.
bool fitness_may_be_writing(int tid);
// As struct candidate. Those that a stop would disturb least come first.
GArray *fitness_rank_threads(int pid);
