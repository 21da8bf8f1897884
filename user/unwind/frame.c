#include "unwind/frame.h"

#define MAX_DEPTH (1 << 30)
#define FP_SLOT 16 // just below the return address
#define CALL_ALIGNMENT 16

static const struct frame_state unknown = {FRAME_UNKNOWN, 0, 0}, absurd = {FRAME_ABSURD, 0, 0};

static struct frame_state move_sp(struct frame_state frame, int32_t depth)
{
    frame.depth = depth;
    return depth < MAX(8, frame.fp_slot) || depth > MAX_DEPTH ? absurd : frame;
}

static struct frame_state grow(struct frame_state frame, int32_t amount)
{
    return frame.depth ? move_sp(frame, frame.depth + amount) : frame;
}

static struct frame_state spoil_fp(struct frame_state frame)
{
    return frame.kind == FRAME_BY_SP && frame.fp_slot ? frame : absurd;
}

// Only the first store is of the caller's value.
static struct frame_state store_fp(struct frame_state frame, int32_t slot)
{
    if (frame.kind == FRAME_BY_SP && !frame.fp_slot && slot > 8 && slot <= frame.depth)
        frame.fp_slot = slot;
    return frame;
}

static struct frame_state load_fp(struct frame_state frame, int32_t slot)
{
    if (!frame.depth)
        return unknown;
    if (!frame.fp_slot || slot != frame.fp_slot)
        return spoil_fp(frame);
    return (struct frame_state){FRAME_BY_SP, frame.depth, 0};
}

// Code without a frame pointer also points that register into its stack, but never at this slot.
static struct frame_state point_fp(struct frame_state frame, int32_t slot)
{
    if (frame.kind != FRAME_BY_SP || frame.fp_slot != FP_SLOT || slot != FP_SLOT)
        return spoil_fp(frame);
    frame.kind = FRAME_BY_FP;
    return frame;
}

struct frame_state frame_after(struct frame_state frame, const struct step *step)
{
    bool has_fp = frame.kind == FRAME_BY_FP;

    if (frame.kind == FRAME_ROOT)
        return frame;
    switch (step->effect) {
    case EFFECT_GROW:
        return grow(frame, step->amount);
    case EFFECT_PUSH_FP:
        return store_fp(grow(frame, 8), frame.depth + 8);
    case EFFECT_POP_FP:
        return grow(load_fp(frame, frame.depth), -8);
    case EFFECT_STORE_FP:
        return store_fp(frame, frame.depth - step->amount);
    case EFFECT_LOAD_FP:
        return load_fp(frame, frame.depth - step->amount);
    case EFFECT_FP_FROM_SP:
        return point_fp(frame, frame.depth - step->amount);
    case EFFECT_SP_FROM_FP:
        return has_fp ? move_sp(frame, frame.fp_slot - step->amount) : unknown;
    case EFFECT_LEAVE:
        return has_fp ? (struct frame_state){FRAME_BY_SP, frame.fp_slot - 8, 0} : absurd;
    case EFFECT_SPOIL_SP:
        return has_fp ? (struct frame_state){FRAME_BY_FP, 0, frame.fp_slot} : unknown;
    case EFFECT_START_THREAD:
        return frame.fp_slot ? spoil_fp(frame) : (struct frame_state){FRAME_ROOT, 0, 0};
    case EFFECT_SPOIL_FP:
        return spoil_fp(frame);
    case EFFECT_END_SIGNAL:
        return unknown;
    default:
        return frame;
    }
}

bool frame_agrees(struct frame_state a, struct frame_state b)
{
    return a.kind == b.kind && a.fp_slot == b.fp_slot &&
           (a.kind != FRAME_BY_SP || a.depth == b.depth);
}

bool frame_suits_call(struct frame_state frame)
{
    return frame.depth % CALL_ALIGNMENT == 0;
}

struct unwind_rule frame_rule(struct frame_state frame)
{
    struct unwind_rule rule = {.kind = RULE_SP, .cfa_offset = frame.depth};

    if (frame.kind == FRAME_BY_FP)
        rule = (struct unwind_rule){.kind = RULE_FP, .cfa_offset = frame.fp_slot};
    else if (frame.kind != FRAME_BY_SP)
        return (struct unwind_rule){.kind = frame.kind == FRAME_ROOT ? RULE_ROOT : RULE_NONE};
    if (frame.fp_slot > INT16_MAX) {
        rule.flags = RULE_FP_LOST;
    } else if (frame.fp_slot) {
        rule.flags = RULE_FP_SAVED;
        rule.fp_offset = (int16_t)-frame.fp_slot;
    }
    return rule;
}
