// One watched process: the files that it has mapped and the probes on them.
// For one thread at a time.
#pragma once

#include "proc/cgroup.h"
#include "trace/files.h"
#include "trace/governor.h"
#include "trace/ledger.h"

// What all watched processes share.
struct watch {
    Kernel *kernel;
    Files *files;
    Governor *governor;
    Ledger *ledger;
    struct cgroups *cgroups;
    GHashTable *processes; // struct watched, by id
    bool shares_links;     // one link for each file, which is for a whole host only
    bool suspended;
};

// A file that a process has mapped, or had before an exec.
struct use {
    struct known_file *file;
    uint64_t base;  // the address that file offset 0 of its code would have; 0 if it is not mapped
    Link *link;     // for this process alone
    bool placed;    // its sites have been checked since they were linked
    bool pausable;  // it cannot be unloaded under a write
    bool was_armed; // here, or in the process that this is a fork of
    bool refused;
};

struct watched {
    struct process_identity identity;
    GPtrArray *uses;
    bool wants_stacks;
    bool needs_scan;
    bool awaits_links;
    bool is_muted;
    bool lost_main_thread;
    int64_t born;
    int64_t rescan_at;   // for libraries that are still to come, while no probe can tell of them
    int64_t blind_since; // it may have been calling unseen from then on; 0 if not
};

// `parent` is what it was forked from or has replaced, or NULL.
struct watched *watched_new(struct watch *watch, const struct process_identity *identity,
                            struct watched *parent, enum event_type how);
void watched_free(struct watch *watch, struct watched *watched);

// Brings its files and their tables up to date with its mappings. False if it has gone.
bool watched_prepare(struct watch *watch, struct watched *watched);
// The same, and then its probes. Without `may_link`, sets
// `awaits_links` in place of making new ones. Returns whether it made any.
bool watched_scan(struct watch *watch, struct watched *watched, bool may_link);
// For a process that goes on trapping while it should be paused.
void watched_restrain(struct watch *watch, struct watched *watched);
// Closes its own links. The caller has had it paused.
void watched_detach(struct watch *watch, struct watched *watched);

// startup.c: sets `pausable` for the program and the libraries that it started with.
void watched_find_startup_files(struct watched *watched);
