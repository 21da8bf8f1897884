// The code of a file that has no CFI, reduced to where each instruction leads and what it does to
// the stack and frame pointers.
#pragma once

#include "elf/cfi.h"

#define NO_STEP UINT32_MAX

enum effect {
    EFFECT_NONE,
    EFFECT_GROW, // sp -= amount
    EFFECT_PUSH_FP,
    EFFECT_POP_FP,
    EFFECT_STORE_FP,   // *(sp + amount) = fp
    EFFECT_LOAD_FP,    // fp = *(sp + amount)
    EFFECT_FP_FROM_SP, // fp = sp + amount
    EFFECT_SP_FROM_FP, // sp = fp + amount
    EFFECT_LEAVE,      // sp = fp, then pop fp
    EFFECT_SPOIL_FP,
    EFFECT_SPOIL_SP,
    EFFECT_START_THREAD, // the child of clone marks its outermost frame
    EFFECT_END_SIGNAL,   // the signal trampoline starts here
};

enum exit {
    EXIT_NEXT,
    EXIT_PADDING, // a nop
    EXIT_BRANCH,
    EXIT_CALL,
    EXIT_JUMP,
    EXIT_COMPUTED,  // a switch, or a tail call through a pointer
    EXIT_TAIL_CALL, // through a fixed slot, as in the GOT
    EXIT_RETURN,
    EXIT_TRAP,
    EXIT_UNKNOWN, // what cannot be read with trust, and the end of a stretch of code
};

// Whether execution from a step gets back to the caller.
enum fate {
    FATE_STAYS,
    FATE_UNKNOWN,
    FATE_RETURNS,
};

struct step {
    uint64_t address;
    uint32_t target; // the step that a call or jump leads to, or NO_STEP
    uint32_t source; // one of the steps that jump here, or NO_STEP
    int32_t amount;
    uint8_t effect, exit, fate;
    bool is_called;
    bool may_stay;      // some call to it is the last instruction of a function
    bool is_far_target; // of a jump from beyond a function's start, as a cold part is
};

// As struct step, in order of address. Each stretch of code ends with an EXIT_UNKNOWN just past it.
// Stretches are left out once there is too much code.
GArray *listing_read(const Image *image, const Cfi *cfi);

// NO_STEP unless one starts at the address.
uint32_t listing_find(const GArray *steps, uint64_t address);
