// Holds a launched command, and the processes that it starts, whenever they have new code, so that
// probes are in place before the first allocation. It uses ptrace, and only while they start up.
#pragma once

typedef struct hold Hold;

enum hold_reason {
    HOLD_NEW_CODE,  // or a new process
    HOLD_RELOCATED, // the loader has done with one of the files that the program starts with
};

// Called while the process is stopped. False lets it go for good.
typedef bool (*hold_callback)(int pid, enum hold_reason reason, void *context);

// `patience` is how many system calls to follow after each fork, exec or new library. Null if the
// process cannot be traced.
Hold *hold_start(int pid, unsigned patience, hold_callback settle, void *context);
// Waits until the first process has left the dynamic loader, or has been let go.
void hold_wait_for_loader(Hold *hold);
// Lets all go. Returns the first process's wait status if it ended while held, else -1.
int hold_stop(Hold *hold);
