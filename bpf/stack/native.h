// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Moves from a native frame to its caller's by unwind rules.
#pragma once

#include "bpf/stack/rules.h"
#include "include/x86.h"

// A read of user memory costs far more than the bytes that it copies, so it copies a stretch.
#define STRETCH_WORDS 256
#define STRETCH_BYTES (STRETCH_WORDS * 8)
#define MAX_PENDING_RETURNS 64
#define LARGEST_GUESSED_FRAME (256 << 10)

struct native_walk {
    __u64 pc, sp, fp;
    __u64 fp_place; // where the frame pointer is saved, if it has not been read from there yet
    struct located at;
    __u64 stretch_start;
    __u64 stretch_bytes;
    __u64 stretch[STRETCH_WORDS];
};

static __always_inline bool native_read(struct native_walk *walk, __u64 address, __u64 *word)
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
static __always_inline bool native_need_fp(struct native_walk *walk)
{
    if (walk->fp_place && !native_read(walk, walk->fp_place, &walk->fp))
        return false;
    walk->fp_place = 0;
    return walk->fp != 0;
}

// A return probe, ours or anyone's, puts its trampoline in the place of a return address.
GLOBAL __u64 true_return_address(__u64 place, __u64 seen)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct return_instance *pending = BPF_CORE_READ(task, utask, return_instances);

    for (int depth = 0; pending && depth < MAX_PENDING_RETURNS; depth++) {
        if (BPF_CORE_READ(pending, stack) == place)
            return BPF_CORE_READ(pending, orig_ret_vaddr);
        pending = BPF_CORE_READ(pending, next);
    }
    return seen;
}

// Moves to the caller's frame by the rule in `walk->at`.
static __always_inline enum loss native_leave_frame(struct native_walk *walk)
{
    struct unwind_rule rule = walk->at.rule;
    __u64 cfa = walk->sp + rule.cfa_offset;

    if (rule.kind == RULE_SIGNAL) {
        walk->fp_place = walk->sp + SIGNAL_FP_OFFSET;
        if (!native_read(walk, walk->sp + SIGNAL_SP_OFFSET, &cfa) ||
            !native_read(walk, walk->sp + SIGNAL_PC_OFFSET, &walk->pc))
            return LOSS_STACK_UNREADABLE;
        walk->sp = cfa;
        return LOSS_NONE;
    }
    if (rule.kind != RULE_SP) {
        if (rule.kind == RULE_NONE)
            return LOSS_STACK_NO_RULE;
        if (rule.kind != RULE_SP_LOADED) {
            if (!native_need_fp(walk))
                return LOSS_STACK_NO_RULE;
            cfa = walk->fp + rule.cfa_offset;
            if ((rule.flags & RULE_GUESSED) && walk->fp - walk->sp > LARGEST_GUESSED_FRAME)
                return LOSS_STACK_NO_RULE;
        }
        if (rule.kind != RULE_FP && !native_read(walk, cfa, &cfa))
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
    if (!native_read(walk, cfa - 8, &return_address))
        return LOSS_STACK_UNREADABLE;
    walk->sp = cfa;
    // The kernel's trampoline starts a page.
    if (return_address % PAGE_SIZE == 0)
        return_address = true_return_address(cfa - 8, return_address);
    walk->pc = return_address - 1;
    return LOSS_NONE;
}

static __always_inline void native_start(struct native_walk *walk, __u64 pc, __u64 sp, __u64 fp)
{
    walk->pc = pc;
    walk->sp = sp;
    walk->fp = fp;
    walk->fp_place = 0;
    walk->stretch_bytes = 0;
}
