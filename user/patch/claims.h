// All tracers of a process share its breakpoint bytes, so instances of heapsnoop tell each other
// what they are doing with them. Claims are host-wide, across namespaces, and end with their
// holder.
#pragma once

#include <stdint.h>

enum claim {
    CLAIM_PRESENT,      // for tgid 0: an instance is running
    CLAIM_ARMED,        // "I count every call, so do not pause"
    CLAIM_HOT,          // "this process is over my budget"
    CLAIM_WRITING,      // exclusive: "the bytes are mine for now"
    CLAIM_IMPLANTING,   // exclusive: "I am giving it the sampler"
    CLAIM_SAMPLER,      // for the inode of a sampler's code: "I am using it"
    CLAIM_HOT_YIELDING, // "it is over my budget, but I give way to any other run"
};

// A descriptor, or -1.
int claims_open(void);

// False only for an exclusive claim that another instance holds.
bool claim_take(int claims, enum claim claim, uint32_t tgid);
void claim_release(int claims, enum claim claim, uint32_t tgid);
void claim_release_all(int claims, enum claim claim);
bool claim_held_by_other(int claims, enum claim claim, uint32_t tgid);
// For any process at all.
bool claim_any_by_other(int claims, enum claim claim);

// In these, `own` is CLAIM_HOT or CLAIM_HOT_YIELDING: what the caller claims when it is over
// budget. Whether another instance has a right to have the process paused.
bool claims_demand_pause(int claims, enum claim own, uint32_t tgid);
// Instances that pause one process share one budget. This is the caller's part: 1 if it is alone.
double claims_share(int claims, enum claim own, uint32_t tgid);
