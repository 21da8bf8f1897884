// What is known of a function's frame before an instruction, and how the instruction changes it.
#pragma once

#include "unwind/listing.h"

enum frame_basis {
    FRAME_UNKNOWN,
    FRAME_BY_SP,
    FRAME_BY_FP, // fp points at the caller's saved fp
    FRAME_ROOT,
    FRAME_ABSURD, // no function that keeps to the ABI gets here
};

// Distances are in bytes below the CFA.
struct frame_state {
    enum frame_basis kind;
    int32_t depth;   // of sp; 0 if it is not known, which only a frame pointer makes up for
    int32_t fp_slot; // of the caller's fp; 0 while that is still in its register
};

#define FRAME_AT_ENTRY ((struct frame_state){FRAME_BY_SP, 8, 0})

struct frame_state frame_after(struct frame_state frame, const struct step *step);
// Whether both can be true of one instruction.
bool frame_agrees(struct frame_state a, struct frame_state b);
// Whether sp may be aligned as the ABI asks of a call.
bool frame_suits_call(struct frame_state frame);
struct unwind_rule frame_rule(struct frame_state frame);
