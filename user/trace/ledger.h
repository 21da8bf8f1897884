// The results since the last snapshot, as the threads of a run add to them. Safe for any thread.
#pragma once

#include "budget/estimate.h"
#include "proc/cgroup.h"
#include "trace/heaps.h"

typedef struct ledger Ledger;

Ledger *ledger_new(Kernel *kernel, Namer *namer, struct measures measures);
void ledger_free(Ledger *ledger);

Heaps *ledger_heaps(const Ledger *ledger);

// Restarts the clock of the first period, for the run and for every process so far.
void ledger_begin(Ledger *ledger);

void ledger_open(Ledger *ledger, const struct process_identity *identity, int64_t now);
// `last` is the kernel's last word on it, or null if that was lost.
void ledger_close(Ledger *ledger, uint32_t process, const struct process_event *last);
// For just before the counting stops. A process that exits later is reported as it stood.
void ledger_take_last_look(Ledger *ledger);
// Leaves a process out of every snapshot.
void ledger_omit(Ledger *ledger, uint32_t process);

void ledger_add_allocators(Ledger *ledger, uint32_t process, uint32_t layers, const char *runtime);
// The process has our sampler, which now takes one block in about `interval` bytes, or all for 0.
void ledger_set_sampling(Ledger *ledger, uint32_t process, double interval);
// Its name, its container and that cgroup's limit, all of which can change.
void ledger_set_place(Ledger *ledger, uint32_t process, const char *comm, const char *container,
                      struct cgroup_memory memory);
void ledger_inherit_place(Ledger *ledger, uint32_t process, uint32_t parent);
// For process 0, the notice is about the run. It stands in every later snapshot.
void ledger_notice(Ledger *ledger, uint32_t process, const char *code, const char *format, ...)
    G_GNUC_PRINTF(4, 5);
// Takes back all notices with this code.
void ledger_retract(Ledger *ledger, uint32_t process, const char *code);

void ledger_add_counts(Ledger *ledger, struct count_batch batch);
// Turns closed windows into estimates.
void ledger_settle(Ledger *ledger, struct trap trap);

// Takes all that has been added since the last one.
Profile *ledger_snapshot(Ledger *ledger, double budget_pct);
// The processes as they stand, with no counts.
Profile *ledger_peek(Ledger *ledger);
