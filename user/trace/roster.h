// Which processes are watched: those that match the target, and their children, through fork, exec
// and exit. For one thread at a time.
#pragma once

#include "trace/target.h"
#include "trace/watched.h"

struct roster {
    struct watch *watch;
    const struct target *target;
    bool wants_stacks;

    struct containers *containers;
    Selector *selector;
    GHashTable *by_pid;
    GArray *outsiders; // that are still to be matched
    int64_t last_look; // for processes that no event tells of
    bool has_had_targets;
    uint32_t last_placed; // the id at which the last sweep stopped
    uint32_t lap_end;     // and at which they start again
    uint64_t events_lost;
};

// It must be closed even if this fails.
bool roster_open(struct roster *roster, struct watch *watch, const struct target *target,
                 bool wants_stacks, GError **error);
void roster_close(struct roster *roster);

struct watched *roster_find(const struct roster *roster, uint32_t id);
struct watched *roster_find_pid(const struct roster *roster, int pid);
GPtrArray *roster_oldest_first(const struct roster *roster);
// Whether the named targets have all gone.
bool roster_has_finished(const struct roster *roster);

// Null if it was watched already, or has gone.
struct watched *roster_enrol(struct roster *roster, int pid);
void roster_enrol_matches(struct roster *roster);
// For the ring of process events, with the roster as its context.
int roster_on_event(void *context, void *data, size_t size);
// Enrols the matches among those that events have told of. Returns when to call it again.
int64_t roster_match_outsiders(struct roster *roster);
// Catches up with what no event tells of.
void roster_sweep(struct roster *roster);
