// What fills one cgroup at one moment, from its charge down to the code. Strings are printable.
#pragma once

#include "profile/census.h"
#include "profile/standing.h"

enum occasion {
    OCCASION_END, // of the run
    OCCASION_THRESHOLD,
    OCCASION_KILL,
};

// Stacks that read the same once the C library's own frames are left out.
struct code {
    const struct backtrace *backtrace;
    unsigned first; // frame
    struct amount bytes;
};

struct occupant {
    int pid, ns_pid; // the first is 0 outside our PID namespace
    const char *comm;
    const char *command; // of a victim, or null
    bool is_victim;
    struct amount anonymous; // its share
    int64_t anonymous_rss;
    int64_t tmpfs;  // its share of what it maps
    int64_t growth; // of its anonymous RSS, in up to two minutes
    // As struct code, largest first; null if not measured
    GArray *touched, *live;
    double touched_seconds;
    struct amount live_bytes;
    const Census *census; // or null
    double census_age;    // seconds
    GArray *notices;
};

struct actor {
    int pid; // 0 if there is none
    const char *comm;
    bool has_exited;
};

struct spool {
    char *path;
    unsigned count; // of a folder's small files; else 0
    struct amount bytes;
    bool is_deleted;
    bool is_unproven; // none of its pages could be checked for whose it is
    struct actor writer, holder;
};

struct moment {
    double age; // seconds before the account
    struct charge charge;
};

typedef struct account {
    enum occasion occasion;
    int64_t timestamp_us; // since the epoch
    double seconds;       // for which the cgroup has been watched
    struct standing standing;
    bool was_at_limit;               // of a kill; else it was the host that ran out
    int64_t peak, peaks[KIND_COUNT]; // in that time
    GArray *occupants;               // largest first
    GArray *spools;                  // likewise
    GArray *history;                 // of moments, oldest first; the last is the account's own
    struct amount lost[LOSS_COUNT];
    GArray *notices;
} Account;

// It borrows names, stacks and censuses.
Account *account_new(enum occasion occasion);
void account_free(Account *account);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Account, account_free)

// Puts the occupants in order, and makes sure that their shares fit the charge.
void account_settle(Account *account);
// Since the start of its history.
int64_t account_growth(const Account *account, enum kind kind);

// Adds a process's first touches, or else its live blocks, to an array of struct code.
void codes_add(GArray *codes, const struct process *process, bool touches);
// What its allocators have been given back and still keep resident; UNCOUNTED with no census.
int64_t occupant_kept(const struct occupant *occupant);
