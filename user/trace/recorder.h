// A flight recorder for the cgroups of a target. All that it keeps is bounded, and it is enough for
// an account after the processes and the cgroup have gone.
#pragma once

#include "trace/gauge.h"
#include "trace/session.h"
#include "trace/spools.h"

typedef struct recorder Recorder;

// One cgroup, from its creation to its removal. A container that restarts gets another.
typedef struct reel {
    struct tenant *tenant;
    Gauge *gauge;
    Residents *residents;
    Spools *spools;
    bool has_gone;
    bool has_newcomers, was_polled; // in this step
    // For the recorder's user
    bool has_crossed_threshold;
    int64_t surveyed_bytes, next_survey;
} Reel;

// Borrows the target. If `needs_bpf` is false and BPF cannot be had, accounts say so.
Recorder *recorder_open(const struct target *target, bool needs_bpf, GError **error);
void recorder_free(Recorder *recorder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Recorder, recorder_free)

// Takes stacks from a session, which must outlive the recorder. Null and a reason if there is none.
void recorder_use_session(Recorder *recorder, Session *session, const char *reason);
// The directory of the only cgroup, or null if there are more.
const char *recorder_only_directory(const Recorder *recorder);
bool recorder_sees_kills(const Recorder *recorder);

// Readable after a kill, or -1.
int recorder_fd(const Recorder *recorder);
// When recorder_step() is next due otherwise; 0 while kills wait.
int64_t recorder_due(const Recorder *recorder);
// Reads what is due, and gives `report` the account of one kill, if there is any.
void recorder_step(Recorder *recorder, void (*report)(const Account *account, void *context),
                   void *context);

// The reels of the cgroups that exist. A step may free them.
const GPtrArray *recorder_reels(const Recorder *recorder);
// By its tenant's inode number; null if it has gone.
Reel *recorder_find(const Recorder *recorder, uint64_t id);
// As things stand now, or null if the cgroup has gone. Free it before the next step.
Account *recorder_account(Recorder *recorder, Reel *reel, enum occasion occasion);
