// The address spaces that have our sampler: takes their counts, and keeps them within the budget.
// For one thread at a time.
#pragma once

#include "patch/implant.h"
#include "trace/harvest.h"
#include "trace/hooking.h"
#include "trace/ledger.h"

typedef struct samplers Samplers;

struct sampled {
    Samplers *samplers;
    struct family *family; // the process that was given the sampler, and its forks
    struct process_identity identity;
    unsigned users; // a vfork child is one more
    struct hooking hooking;
    enum {
        HOOKS_NONE,
        HOOKS_BEGUN, // some words have yet to be relocated, or may be as we write
        HOOKS_WHOLE,
    } hooks;
    int64_t hooked_at;
    bool is_doubtful; // forked while its parent was being set up

    GPtrArray *readings; // struct slot_reading
    struct pace pace;
    struct pace_look look;
    int64_t stepped_at, harvested_at;
    uint64_t sampler_ns, sampler_traps, spent_ns; // at the last step
};

// With a `budget` of 0, every block is reported.
Samplers *samplers_new(Kernel *kernel, Ledger *ledger, double budget);
void samplers_free(Samplers *samplers);
// Gives the ledger all that has been counted.
void samplers_harvest(Samplers *samplers);
// Harvests and steers, if that is due. Returns when it next is.
int64_t samplers_step(Samplers *samplers);

// Gives a process the sampler, ready to be hooked. It takes over `chosen->memory` if it succeeds.
struct sampled *sampled_implant(Samplers *samplers, const struct process_identity *identity,
                                const struct hooking *chosen, bool is_held, GError **error);
struct sampled *sampled_fork(struct sampled *parent, const struct process_identity *identity);
// Whether a doubtful fork has all of the sampler. If so, it is then ready to be hooked.
bool sampled_confirm(struct sampled *sampled);
// Takes its last counts. Accepts null.
void sampled_release(struct sampled *sampled);

// For EVENT_SAMPLER_SLOT.
void sampled_add_slot(struct sampled *sampled, uint32_t index);
// Tells the ledger that its calls are now counted.
void sampled_announce(const struct sampled *sampled);
