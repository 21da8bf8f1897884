// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Anonymous memory taken straight from the kernel, and newly mapped code. These hook the three
// system calls themselves: a tracepoint would slow every system call on the host.
#pragma once

#include "bpf/account/allocation.h"

#include <linux/mman.h>

static __always_inline void mapping_count(struct process_state *state, const struct pt_regs *regs,
                                          __u64 size)
{
    struct visit visit;

    if (state->mode == MODE_PAUSED || state->mode == MODE_OFF || !size_is_wanted(size) ||
        !visit_start(&visit, state))
        return;
    struct walk *walk = &visit.thread->walk;
    registers_save(&visit.thread->registers, regs);
    visit.thread->registers.pc--; // back inside the system call instruction
    walk_from_registers(&visit);
    walk_finish(walk);
    // An allocator's memory is counted as the blocks that it hands out, and the loader's is the
    // program itself.
    if (visit.counts && !(walk->seen_flags & RULE_ALLOCATOR) && !(walk->first_flags & RULE_LOADER)) {
        if (walk->record.cut == LOSS_STACK_FILE_PENDING || walk->record.cut == LOSS_STACK_MAPS_BUSY)
            process_drop(state, LOSS_MAPPING_UNPLACED);
        else
            request_count(&visit, LAYER_MMAP, size, state->wants_stacks);
    }
    visit_end(&visit, 0);
}

static __always_inline bool syscall_failed(long result)
{
    return (unsigned long)result >= (unsigned long)-MAX_ERRNO;
}

TAIL_ARRAY(on_mmap);

SYSCALL_PROGRAM("fexit", "mmap")
int BPF_PROG(on_mmap, const struct pt_regs *regs, long result)
{
    KEEP_TASK_STACK(ctx, on_mmap);
    struct process_state *state = process_current();
    if (!state || syscall_failed(result))
        return 0;
    bool anonymous = SYSCALL_ARG4(regs) & MAP_ANONYMOUS;
    if (!anonymous && (SYSCALL_ARG3(regs) & PROT_EXEC))
        process_code_changed(state);
    // A reservation is not memory yet, and is often mapped again piece by piece.
    if (anonymous && SYSCALL_ARG3(regs) != PROT_NONE)
        mapping_count(state, regs, SYSCALL_ARG2(regs));
    return 0;
}

static long note_anonymous(struct task_struct *task, struct vm_area_struct *vma, __u64 *anonymous)
{
    (void)task;
    *anonymous = !BPF_CORE_READ(vma, vm_file);
    return 0;
}

TAIL_ARRAY(on_mremap);

SYSCALL_PROGRAM("fexit", "mremap")
int BPF_PROG(on_mremap, const struct pt_regs *regs, long result)
{
    KEEP_TASK_STACK(ctx, on_mremap);
    struct process_state *state = process_current();
    __u64 anonymous = true;
    if (!state || syscall_failed(result) || SYSCALL_ARG3(regs) <= SYSCALL_ARG2(regs))
        return 0;
    bpf_find_vma(bpf_get_current_task_btf(), result, note_anonymous, &anonymous, 0);
    if (anonymous)
        mapping_count(state, regs, SYSCALL_ARG3(regs) - SYSCALL_ARG2(regs));
    return 0;
}

TAIL_ARRAY(before_brk);

SYSCALL_PROGRAM("fentry", "brk")
int BPF_PROG(before_brk)
{
    KEEP_TASK_STACK(ctx, before_brk);
    struct process_state *state = process_current();
    struct thread *thread = state ? thread_current(state) : NULL;
    if (thread)
        thread->old_break = bpf_get_current_task_btf()->mm->brk;
    return 0;
}

TAIL_ARRAY(on_brk);

SYSCALL_PROGRAM("fexit", "brk")
int BPF_PROG(on_brk, const struct pt_regs *regs, unsigned long new_break)
{
    KEEP_TASK_STACK(ctx, on_brk);
    struct process_state *state = process_current();
    struct thread *thread = state ? thread_current(state) : NULL;
    if (thread && thread->old_break && new_break > thread->old_break)
        mapping_count(state, regs, new_break - thread->old_break);
    return 0;
}
