// One watched process: the files that it has mapped and the probes on them.
// For one thread at a time.
#pragma once

#include "base/clock.h"
#include "proc/cgroup.h"
#include "trace/files.h"
#include "trace/governor.h"
#include "trace/ledger.h"

#define RESCAN_LATEST (10 * SECOND)

// What all watched processes share.
struct watch {
    Kernel *kernel;
    Files *files;
    Governor *governor;
    Ledger *ledger;
    struct cgroups *cgroups;
    GHashTable *processes;     // struct watched, by id
    GHashTable *unsettled;     // a set of those that may be due for a scan, now or later
    struct samplers *samplers; // null in a run that injects none
    bool shares_links;         // one link for each file, which is for a whole host only
    bool has_budget;
    bool suspended;
};

// A file that a process has mapped, or had before an exec.
struct use {
    struct known_file *file;
    GArray *mappings;        // struct code_mapping; empty if it is not mapped now
    Link *link;              // for this process alone
    uint32_t skipped_layers; // that the link leaves to a sampler
    bool placed;             // its sites have been checked since they were linked
    bool pausable;           // it cannot be unloaded under a write
    bool was_armed;          // here, or in the process that this is a fork of
    bool is_doubled;         // mapped twice, as by dlmopen
    bool refused;
};

static inline bool use_is_linked(const struct use *use)
{
    return use->link || use->file->shared_link;
}

// The address that file offset 0 would have in the first mapping.
static inline uint64_t use_base(const struct use *use)
{
    const struct code_mapping *first = (void *)use->mappings->data;
    return first->start - first->offset;
}

// What is added to the addresses that the file was linked for.
static inline uint64_t use_bias(const struct use *use)
{
    return use_base(use) - use->file->code_shift;
}

struct watched {
    struct process_identity identity;
    GPtrArray *uses;
    uint32_t hooked_layers;  // a sampler tells of their calls, so they get no probes
    bool has_own_sampler;    // the program's, and not ours
    struct sampled *sampled; // null without our sampler
    const char *declined;    // why it is not to have it, or null
    bool is_starting;        // it is in the loader, and the thread that scans it is holding it
    bool wants_stacks;
    bool needs_scan; // set by watched_ask_scan()
    bool awaits_links;
    enum {
        UNPROVEN,
        DORMANT,
        ACTIVE
    } liveliness; // in a crowd, only those that run get links
    bool lost_main_thread;
    unsigned links; // as BPF was last told
    int64_t born;
    int64_t rescan_at;   // for libraries that are still to come, while no probe can tell of them
    int64_t blind_since; // it may have been calling unseen from then on; 0 if not
};

// `parent` is what it was forked from or has replaced, or null.
struct watched *watched_new(struct watch *watch, const struct process_identity *identity,
                            struct watched *parent, enum event_type how);
void watched_free(struct watch *watch, struct watched *watched);

void watched_ask_scan(struct watch *watch, struct watched *watched);
// Brings its files and their tables up to date with its mappings. False if it has gone.
bool watched_prepare(struct watch *watch, struct watched *watched);
// The same, and then its probes. Without `may_link`, sets `awaits_links` in place of making new
// links. Returns whether it made any.
bool watched_scan(struct watch *watch, struct watched *watched, bool may_link);
// Closes its own links. The caller has had it paused.
void watched_detach(struct watch *watch, struct watched *watched);

// probing.c
// Closes a link whose sites were chosen for another sampler or none, as before an exec.
void watched_drop_stale_link(struct watch *watch, const struct watched *watched, struct use *use);
// Gives it probes on the file, if they are due. Returns whether it made a link.
bool watched_probe(struct watch *watch, struct watched *watched, struct use *use, bool may_link);
// It gets none on the file from now on, and a notice that says why.
void watched_refuse(struct watch *watch, const struct watched *watched, struct use *use,
                    const char *code, const char *reason);
// Tells BPF how many links each of its traps walks, which is part of their cost.
void watched_count_links(struct watch *watch, struct watched *watched);

// restraint.c: for a process that goes on trapping while it should be paused.
void watched_restrain(struct watch *watch, struct watched *watched);

// uses.c
struct use *watched_add_use(struct watched *watched, struct known_file *file);
struct use *watched_use_of(const struct watched *watched, uint64_t inode);
void watched_unlink(struct watch *watch, const struct watched *watched, struct use *use);
// Brings the uses up to date with its mappings. False if it is no longer the process that we know.
bool watched_update_uses(struct watch *watch, struct watched *watched);
bool watched_is_alive(const struct watch *watch, const struct watched *watched);
// After a failure: if heapsnoop's own limits are to blame, gives the notice and is true.
bool watched_note_obstacle(const struct watch *watch, const struct watched *watched);
// For the array of uses.
void use_free(void *data);
// 0 if the offset is not mapped.
uint64_t use_address_of(const struct use *use, uint64_t offset);

// links.c
// Whether the process is to have a probe on the site.
bool watched_wants_site(const struct watched *watched, const struct site *site);
// Puts probes on those sites of the file, in the process or, if `shared`, in all.
Link *watched_attach(struct watch *watch, const struct watched *watched,
                     const struct known_file *file, bool shared, GError **error);
// Leaves its allocators to USDT probes of its own, if it has such and no other probes yet.
void watched_find_own_sampler(struct watch *watch, struct watched *watched);
// Once the file's probes are in place in it.
void watched_follow_blocks(struct watch *watch, const struct watched *watched,
                           const struct use *use);

// injection.c
// Whether it is to have our sampler, and is not yet wholly hooked.
bool watched_awaits_sampler(const struct watch *watch, const struct watched *watched);
// Before its probes are placed. False if they are to wait, since its loader is still at work.
bool watched_offer_sampler(struct watch *watch, struct watched *watched, bool may_link);
// After they are placed.
void watched_hook(struct watch *watch, struct watched *watched);
void watched_unhook(struct watch *watch, struct watched *watched);
// For a fork that the ledger knows of.
void watched_inherit_sampler(struct watch *watch, struct watched *child,
                             const struct watched *parent);

// interpreter.c: tells BPF where its interpreters are, if it has any.
void watched_set_interpreter(struct watch *watch, const struct watched *watched);

// startup.c: sets `pausable` for the program and the libraries that it started with.
void watched_find_startup_files(struct watched *watched);
// startup.c: null if its program is not among the uses.
struct use *watched_program(const struct watched *watched);
