// Finds the processes of a run and follows them through fork, exec, dlopen and exit, on a thread of
// its own. The functions are safe for any thread.
#pragma once

#include "trace/hold.h"
#include "trace/ledger.h"
#include "trace/target.h"

typedef struct tracker Tracker;

struct tracker_options {
    const struct target *target;
    int launched; // its pid, or 0
    double budget;
    bool wants_stacks;
    bool shares_links;
    bool injects; // its processes get the sampler
    bool yields;
};

// Returns once the processes that exist have their probes.
Tracker *tracker_start(Kernel *kernel, Ledger *ledger, NativeNames *native,
                       struct tracker_options options, GError **error);
// Ends the counting and starts to take the probes out. Accepts null.
void tracker_stop(Tracker *tracker);
// Closes the files, so no more stacks can be named.
void tracker_free(Tracker *tracker);

// Becomes readable when the named targets have all gone.
int tracker_finished_fd(const Tracker *tracker);
// Whether the named targets have all gone by now, even after the stop.
bool tracker_is_deserted(Tracker *tracker);

// Brings a process that is being held up to date. False if it is not worth holding any longer.
bool tracker_settle(Tracker *tracker, int pid, enum hold_reason reason);
// Starts or stops walking stacks for these pids (ints) alone. It does not wait.
void tracker_focus(Tracker *tracker, const GArray *pids);
// Takes the samplers' counts, and see governor_end_periods().
void tracker_end_periods(Tracker *tracker);
// Takes out every probe, or puts them back.
void tracker_suspend(Tracker *tracker, bool suspended);
