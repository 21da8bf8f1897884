// The life of a tracing command: start, wait for what happens, stop, and the exit status.
#pragma once

#include "cli/options.h"

enum happening {
    RUN_TICK,     // an interval has passed
    RUN_SNAPSHOT, // run_collect() has one ready
    RUN_INPUT,
    RUN_RESIZED,
    RUN_SUSPEND, // Ctrl-Z: put the terminal in order, then call run_suspend()
    RUN_OVER,
};

typedef struct run {
    const struct options *options;
    Session *session;
    int signals;
    int bell;   // a descriptor that also ends a wait, with RUN_INPUT; or -1
    int outlet; // where the result is to go, or -1; the run ends if that loses its reader
    int64_t next_tick, end;
    int64_t longest_wait; // after which there is a RUN_INPUT; or 0
    GThread *taker;       // of a snapshot
    int taken;            // readable once it has done
    Profile *snapshot;
    bool was_interrupted;
    bool has_measured;           // any process at all
    bool has_kept, has_left_out; // any call at all, under a filter
} Run;

// Says "Tracing ..." once the probes are live.
bool run_start(Run *run, const struct options *options, GError **error);
void run_clear(Run *run);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Run, run_clear)

// `input` is a descriptor to wait on as well, or -1. At RUN_OVER the counting has stopped.
enum happening run_wait(Run *run, int input);
void run_suspend(Run *run);
// After RUN_OVER: waits until `fd` is readable or the user interrupts, and says why if it is long.
void run_linger(Run *run, int fd, const char *reason);
Profile *run_snapshot(Run *run);
// The same on another thread, since naming stacks can take seconds. There are no ticks meanwhile.
void run_snapshot_aside(Run *run);
// Waits for that snapshot; null if there is none.
Profile *run_collect(Run *run);
// Stops the counting, if it is still going on.
int run_exit_status(Run *run);

// periods.c: runs a command that prints its results.
int run_report(struct options *options);

// What a command adds to that.
struct report_steps {
    void (*begin)(Run *run, void *context);                         // once the probes are live
    void (*complete)(Profile *period, bool is_last, void *context); // before it is arranged
    int (*conclude)(void *context, GError **error); // the exit status, if all else went well
    void *context;
};

int run_report_with(struct options *options, const struct report_steps *steps);
