// One run, from the first probe to the last snapshot.
#pragma once

#include "profile/profile.h"
#include "trace/target.h"

enum injection {
    INJECT_IF_LAUNCHED, // but under --exact only for live blocks: a stack costs a trap either way
    INJECT_ALWAYS,
    INJECT_NEVER,
};

struct session_options {
    enum injection injection;
    bool yields; // to other instances, where they want the same process
    struct target target;
    struct measures measures;
    double budget_pct; // 0 counts every call, whatever it costs
    uint64_t min_size, max_size;
    bool offers_touches; // through session_watch_touches()
    bool debuginfod;     // may ask the servers in DEBUGINFOD_URLS for debug files
    int streams[3];      // for a launched command; -1 keeps ours
};

typedef struct session Session;

// Returns once the probes are live. Borrows the options. Call it while there is one thread.
Session *session_start(const struct session_options *options, GError **error);
// Ends the counting. There is then one last snapshot to take.
void session_stop(Session *session);
// Profiles that hold stacks must be freed first.
void session_free(Session *session);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Session, session_free)

// All that has happened since the last one.
Profile *session_snapshot(Session *session);
// The processes and their notices, with no counts.
Profile *session_peek(Session *session);

// Becomes readable when the named targets have all gone.
int session_finished_fd(const Session *session);
// Whether the named targets and all their descendants have gone.
bool session_is_deserted(const Session *session);
// Walks stacks for these pids (ints) alone, in a run that does not measure them for all.
void session_focus(Session *session, const GArray *pids);
// Starts or stops counting first touches in the processes whose stacks are walked.
bool session_watch_touches(Session *session, bool watches, GError **error);
// Leaves every target at full speed while heapsnoop is stopped.
void session_suspend(Session *session, bool suspended);
// After session_stop(): how a launched command ended, as a shell would put it; -1 if it has not.
int session_command_status(Session *session);
