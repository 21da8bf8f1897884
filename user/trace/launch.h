// A command that heapsnoop starts. It is an ordinary child, and outlives us if it likes.
#pragma once

#include "base/error.h"

struct launch {
    int pid;  // 0 if there is none
    int gate; // a socket: we write to let it exec, and it writes back only if that fails
    const char *program;
};

// Forks a child that waits before its exec. Call it while there is one thread and no BPF object.
// Each of `streams` that is not -1 becomes the standard stream of that number.
bool launch_prepare(struct launch *launch, char **command, const char *user, const int streams[3],
                    GError **error);
// Lets it exec, and waits until it has.
bool launch_release(struct launch *launch, GError **error);
// Makes a child that was never released end, and waits for it.
void launch_abandon(struct launch *launch);
