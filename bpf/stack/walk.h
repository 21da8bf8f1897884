// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Walks a user stack by unwind rules.
#pragma once

#include "bpf/stack/rules.h"
#include "include/x86.h"

// A read of user memory costs far more than the bytes that it copies, so it copies a stretch.
#define STRETCH_WORDS 64
#define STRETCH_BYTES (STRETCH_WORDS * 8)

struct walk {
    __u64 image;
    __u64 pc, sp, fp;
    __u64 fp_place; // where the frame pointer is saved, if it has not been read from there yet
    struct located at;
    __u64 seen_flags; // of all frames' rules
    __u64 stretch_start;
    __u64 stretch_bytes;
    __u64 stretch[STRETCH_WORDS];
    struct stack_record record;
};

static __always_inline bool walk_read(struct walk *walk, __u64 address, __u64 *word)
{
    __u64 offset = address - walk->stretch_start;
    if (offset >= walk->stretch_bytes || offset % 8) {
        // The next page may lie beyond the stack.
        __u64 length = PAGE_SIZE - address % PAGE_SIZE;
        barrier_var(length);
        if (length > STRETCH_BYTES)
            length = STRETCH_BYTES;
        if (address % 8 || bpf_probe_read_user(walk->stretch, length, (void *)address))
            return false;
        walk->stretch_start = address;
        walk->stretch_bytes = length;
        offset = 0;
    }
    *word = walk->stretch[offset / 8 % STRETCH_WORDS];
    return true;
}

// Most code keeps no frame pointer, so a saved one is read only when a rule needs it.
static __always_inline bool walk_need_fp(struct walk *walk)
{
    if (walk->fp_place && !walk_read(walk, walk->fp_place, &walk->fp))
        return false;
    walk->fp_place = 0;
    return walk->fp != 0;
}

// Moves to the caller's frame by the rule in `walk->at`.
static __always_inline enum loss walk_leave_frame(struct walk *walk)
{
    struct unwind_rule rule = walk->at.rule;
    __u64 cfa = walk->sp + rule.cfa_offset;

    if (rule.kind == RULE_SIGNAL) {
        walk->fp_place = walk->sp + SIGNAL_FP_OFFSET;
        if (!walk_read(walk, walk->sp + SIGNAL_SP_OFFSET, &cfa) ||
            !walk_read(walk, walk->sp + SIGNAL_PC_OFFSET, &walk->pc))
            return LOSS_STACK_UNREADABLE;
        walk->sp = cfa;
        return LOSS_NONE;
    }
    if (rule.kind != RULE_SP) {
        if (rule.kind == RULE_NONE)
            return LOSS_STACK_NO_RULE;
        if (rule.kind != RULE_SP_LOADED) {
            if (!walk_need_fp(walk))
                return LOSS_STACK_NO_RULE;
            cfa = walk->fp + rule.cfa_offset;
        }
        if (rule.kind != RULE_FP && !walk_read(walk, cfa, &cfa))
            return LOSS_STACK_UNREADABLE;
        if (rule.kind == RULE_SP_LOADED)
            cfa += 8;
    }
    if (rule.flags & RULE_FP_SAVED)
        walk->fp_place = cfa + rule.fp_offset;
    else if (rule.flags & RULE_FP_AT_FP)
        walk->fp_place = walk->fp + rule.fp_offset;
    else if (rule.flags & RULE_FP_LOST)
        walk->fp_place = walk->fp = 0;
    __u64 return_address;
    if (!walk_read(walk, cfa - 8, &return_address))
        return LOSS_STACK_UNREADABLE;
    walk->sp = cfa;
    walk->pc = return_address - 1;
    return LOSS_NONE;
}

// Records the frame at `walk->pc` and moves to its caller. Returns 1 at the end of the walk.
static long walk_step(__u32 step, struct walk **walking)
{
    struct walk *walk = *walking;
    struct stack_record *record = &walk->record;

    record->cut =
        step < MAX_FRAMES ? locate(walk->image, walk->pc, &walk->at) : LOSS_STACK_TOO_DEEP;
    if (record->cut)
        return 1;
    record->frames[step % MAX_FRAMES] = walk->at.frame;
    record->depth = step + 1;
    record->id = mix(record->id, walk->at.frame);
    walk->seen_flags |= walk->at.rule.flags;
    if (walk->at.rule.kind == RULE_ROOT)
        return 1;
    record->cut = walk_leave_frame(walk);
    return record->cut != LOSS_NONE;
}

static __always_inline void walk_start(struct walk *walk, __u64 image, __u64 pc, __u64 sp, __u64 fp)
{
    walk->image = image;
    walk->pc = pc;
    walk->sp = sp;
    walk->fp = fp;
    walk->fp_place = 0;
    walk->stretch_bytes = 0;
    walk->seen_flags = 0;
    walk->record.id = settings.seed;
    walk->record.depth = 0;
    walk->record.cut = LOSS_NONE;
}

// Moves a walk from an allocator's site to its caller. Returns an enum loss.
__noinline int walk_leave_site(struct walk *walk, const struct site *site)
{
    if (!walk || !site)
        return LOSS_STACK_NO_RULE;
    walk->at.rule = site->rule;
    return walk_leave_frame(walk);
}

// Walks to the root, unless the walk is already cut, and completes `walk->record`.
__noinline int walk_finish(struct walk *walk)
{
    if (!walk)
        return 0;
    struct walk *walking = walk;
    if (!walk->record.cut)
        bpf_loop(MAX_FRAMES + 1, walk_step, &walking, 0);
    walk->record.id = mix(walk->record.id, walk->record.cut);
    return 0;
}
