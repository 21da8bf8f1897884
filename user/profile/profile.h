// The one model of results, which every view draws. Its strings are interned and printable.
#pragma once

#include "include/losses.h"
#include "profile/amount.h"
#include "profile/holding.h"
#include "profile/layer.h"

#include <glib.h>

#define TREND_POINTS 8

enum frame_kind {
    FRAME_NATIVE,
    FRAME_PYTHON,
    FRAME_RUBY,
};

struct frame {
    enum frame_kind kind;
    const char *function; // "module+0x1f" where there is no symbol
    const char *file;     // of source code, or null
    unsigned line;        // or 0
    // Of native frames alone
    const char *module;
    const char *build_id;  // of the module, in hexadecimal; or null
    uint64_t offset;       // in the module's file, inside the call instruction
    uint64_t displacement; // from the function's start
    bool named;
    bool inlined; // into the next frame
};

// Immutable, and shared by g_atomic_rc_box_acquire().
struct backtrace {
    enum loss cut;
    unsigned depth;
    const struct frame *frames[]; // from the allocator's caller outward
};

// A range of sizes, or a stack.
struct row {
    enum layer layer;
    uint64_t key; // the least size, or the stack's id
    uint64_t max;
    struct backtrace *backtrace;
    unsigned charged; // the frame that it counts for: the innermost that is included, or else 0
    struct tally tally;
    struct holding *holding; // null where its blocks were not followed
};

struct notice {
    const char *code;
    const char *message;
};

// What is known of a process apart from its calls.
struct about {
    uint32_t id; // tells apart the programs that one pid runs
    int pid, ns_pid;
    uint64_t start_time; // in clock ticks since boot, as in /proc/PID/stat
    const char *comm;
    const char *container; // or null
    const char *runtime;   // or null
    uint32_t layers;       // the LAYER_BITs of its allocators
    bool has_sampler;
    bool ended;
    int64_t rss;                      // -1 if it is not known
    double rss_growth;                // bytes a minute, or NAN
    int64_t recent_rss[TREND_POINTS]; // oldest first; kept by the live view alone
    uint64_t memory_limit;            // 0 if there is none
    bool has_room;        // not for a fork that has only inherited the limit; a group has its least
    uint64_t memory_room; // below that limit
    struct amount seconds_to_limit; // 0 if it is not on its way there
    // Only from a file: the heapsnoop that watched it, and the boot or run in which its pid is
    // unique
    const char *run, *origin;
    // From another tool's file, which may give no pid (0), and gives no cost
    bool imported;
    unsigned unmeasured; // the WEIGHT_BITs of figures that it lacks
};

struct rss_reading {
    int64_t timestamp_us, rss;
};

// A process, or a group of them.
struct process {
    struct about about;
    const char *held_comm, *held_container; // see process_hold_names()
    GArray *members;                        // a group's pids; else null
    double seconds;                         // for which it was watched
    double cost_ns;
    struct tally total;
    struct tally left_out;  // by a filter on stacks, and so not in the total
    struct heap *heap;      // null where its blocks were not followed
    struct census *holders; // of the objects that grew; null if there were no censuses
    struct amount oversize_calls;
    struct amount lost[LOSS_COUNT];
    GHashTable *sizes, *stacks; // sets of struct row
    GArray *notices;
    GArray *readings; // of a sum of periods, oldest first; else null
};

enum group {
    GROUP_PROCESS,
    GROUP_COMM,
    GROUP_CONTAINER,
    GROUP_COUNT,
};

struct measures {
    bool by_class;
    bool stacks;
    bool touches; // from page faults, by stack; calls are then counted only with INJECT_ALWAYS
    bool live;    // blocks are followed by any means, and not only where a sampler makes it free
    int64_t older_ns;  // younger blocks are left out of the live figures
    bool native;       // an interpreter's own C frames, and wrappers, are kept
    bool filtered;     // totals are of the stacks that a filter keeps, and there are no sizes
    const char *globs; // of that filter, in words; or null
    uint64_t min_size, max_size; // of the requests that count; 0 for no bound
};

typedef struct profile {
    GPtrArray *processes;
    struct measures measures;
    enum group group;
    double budget_pct; // 0 for none
    double seconds;
    int64_t timestamp_us;           // of its end, since the epoch
    struct amount lost[LOSS_COUNT]; // only those that belong to no process
    GArray *notices;
} Profile;

Profile *profile_new(struct measures measures);
// One with the same period and the same notices, and no processes.
Profile *profile_new_like(const Profile *other);
void profile_free(Profile *profile);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Profile, profile_free)
void losses_add(struct amount sum[LOSS_COUNT], const struct amount part[LOSS_COUNT]);
// All losses, the processes' too.
void profile_losses(const Profile *profile, struct amount lost[LOSS_COUNT]);
bool profile_is_imported(const Profile *profile);

void about_set_limit(struct about *about, uint64_t limit, uint64_t room);
void about_keep_least_room(struct about *group, const struct about *member);

struct process *process_new(const struct about *about);
void process_free(struct process *process);
// Call it after changing its comm or container, which may be a target's own bytes until then.
void process_hold_names(struct process *process);
// Adds the calls, live blocks, losses and notices of `part`, but not its time or description. The
// blocks of a process that has ended are gone, and count only in a sum of such processes.
void process_add(struct process *sum, const struct process *part);
// Once there are many, every other one is dropped.
void process_add_reading(struct process *process, struct rss_reading reading);
// Leaves it no heap and no live blocks, so that later levels can take their place.
void process_drop_levels(struct process *process);
// Likewise where none will, and so its rows' blocks read as not followed.
void process_forget_levels(struct process *process);
// Whether any call was counted, or could have been.
bool process_is_measured(const struct process *process);
// Whether its totals are of page faults and the memory that they brought in, and not of requests.
bool process_counts_touches(const struct process *process);
const char *process_method(const struct process *process);
// The share of one CPU that its probes took.
double process_overhead_pct(const struct process *process);
// Adds up calls of its stacks: those from windows err together, and those from samples do not.
void process_join(const struct process *process, struct tally *sum, const struct tally *part);
// Tightens the interval of `part`, a join of some of its stacks, where `all` is the join of them
// all.
void process_narrow(const struct process *process, const struct tally *all, struct tally *part);

GHashTable *rows_new(void);
// Finds a row, or adds an empty one.
struct row *rows_get(GHashTable *rows, enum layer layer, uint64_t key);

// The array holds their messages, so it must be filled by these functions alone.
GArray *notices_new(void);
// Does nothing if the very notice is there.
void notices_add(GArray *notices, const char *code, const char *message);
G_GNUC_PRINTF(3, 4)
void notices_printf(GArray *notices, const char *code, const char *format, ...);
void notices_add_all(GArray *notices, const GArray *more);
void notices_remove(GArray *notices, const char *code);

// Null for the one after the last.
const char *frame_kind_name(enum frame_kind kind);
const char *loss_name(enum loss loss);
const char *loss_meaning(enum loss loss);
