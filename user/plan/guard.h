// Optimised builds of CPython inline the default allocator behind a guard: "does the allocator
// table still hold the default function?" If not, the code calls through the table.
#pragma once

#include "plan/flow.h"
#include "plan/planner.h"

struct table_call {
    struct value pointer; // to look for, if it is known; else any that is at a fixed address
    uint64_t address;     // to look for instead, if it is not 0
    bool in_doubt;        // none was found, but there may be one
};

// Runs the flow from `address`, trying the not-equal side of each branch first, to a call or jump
// through a pointer. Leaves the flow there and completes `call`.
bool guard_find_call(struct planner *planner, struct flow *flow, uint64_t address,
                     struct table_call *call);

struct guard {
    uint64_t address;    // of the branch
    uint64_t if_equal;   // where the inlined copy starts
    struct flow at_call; // in terms of the registers at the branch
};

// Appends the guards that an instruction which names the default function leads to. False if the
// address goes where it cannot be followed.
bool guard_follow(struct planner *planner, const struct instruction *mention, GArray *guards);
