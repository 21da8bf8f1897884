// Shared by ledger.c and booking.c alone.
#pragma once

#include "budget/estimate.h"
#include "trace/ledger.h"

struct entry {
    struct process_identity identity; // id alone until the process is opened
    struct process *process;
    Estimator *estimator;
    double unspoken_ns;
    double interval, coarsest_interval; // of its sampler: now, and in this period
    int touch_shift;                    // the most in this period
    int statm;
    bool omitted;
    bool replaced;  // by an exec
    bool is_listed; // in a snapshot
    bool end_reported;
    int64_t since, until; // the part of this period in which it was watched
    int64_t rss_time;
    uint64_t dropped[DROP_LIMIT]; // as reported so far
};

struct ledger {
    Kernel *kernel;
    Namer *namer;
    Heaps *heaps;
    struct measures measures;

    GMutex mutex;
    GHashTable *entries;
    GArray *notices;
    int64_t since;
    int64_t last_look; // NEVER while the run goes on
    size_t stack_rows;
    uint64_t host_losses[LOSS_COUNT]; // as reported so far
};

// With the mutex held. It adds one if need be, since counts can come before word of the process.
struct entry *ledger_entry(Ledger *ledger, uint32_t id);
