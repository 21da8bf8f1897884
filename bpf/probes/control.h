// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Programs that user space runs to ask about a process or to steer it.
#pragma once

#include "bpf/account/budget.h"

TAIL_ARRAY(enrol);

// Starts to watch a process, unless it is watched already, and writes its identity.
SEC("iter/task")
int enrol(struct bpf_iter__task *ctx)
{
    KEEP_TASK_STACK(ctx, enrol);
    struct task_struct *task = ctx->task;
    if (!task || task->pid != task->tgid || task->signal->live.counter == 0)
        return 0;
    __u32 tgid = task->tgid;
    struct process_state *state = process_find(tgid);
    if (!state)
        state = process_create(task, settings.wants_stacks, false);
    if (!state)
        return 0;
    // If it ended just now, on_exit may have come too early to remove the record.
    if (*(volatile int *)&task->signal->live.counter == 0)
        bpf_map_delete_elem(&processes, &tgid);
    else
        bpf_seq_write(ctx->meta->seq, &state->identity, sizeof(state->identity));
    return 0;
}

TAIL_ARRAY(list_code);

// /proc/PID/maps gives an overlay's inode numbers on some kernels and the real ones on others.
SEC("iter/task_vma")
int list_code(struct bpf_iter__task_vma *ctx)
{
    KEEP_TASK_STACK(ctx, list_code);
    struct vm_area_struct *vma = ctx->vma;
    struct task_struct *task = ctx->task;
    if (!task || !vma)
        return 0;
    struct process_state *state = process_find(task->tgid);
    bool is_ours = state && state->identity.pid == settings.own_pid;
    struct code_mapping mapping = {
        .start = vma->vm_start,
        .end = vma->vm_end,
        .offset = vma->vm_pgoff << PAGE_SHIFT,
        .inode = (__u64)BPF_CORE_READ(vma, vm_file, f_inode),
        .process = state ? state->identity.id : 0,
        .code_pages = BPF_CORE_READ(task, mm, exec_vm),
    };
    // heapsnoop maps a file with no access to learn its inode, even from a noexec mount.
    if (mapping.inode && ((vma->vm_flags & VM_EXEC) || (is_ours && !(vma->vm_flags & VM_READ))))
        bpf_seq_write(ctx->meta->seq, &mapping, sizeof(mapping));
    return 0;
}

// The kernel gives no program of this type a per-CPU stack.
SEC("syscall")
int steer(struct command *command)
{
    struct process_state *state = process_find(command->tgid);
    if (!state || state->identity.id != command->id)
        return 1;
    switch (command->type) {
    case COMMAND_SET_MODE:
        budget_set_mode(state, command->argument);
        break;
    case COMMAND_SET_STACKS:
        state->wants_stacks = command->argument;
        state->image = mix(state->image, 1);
        break;
    case COMMAND_SET_INTERPRETERS:
        // A walk that meets half of this finds no thread, and says that it is cut.
        state->interpreters = command->interpreters;
        atomic_add(&state->code_epoch, 1);
        break;
    case COMMAND_SET_LINKS:
        state->links = command->argument;
        break;
    case COMMAND_SET_DORMANT:
        state->is_dormant = true;
        break;
    case COMMAND_DOUBT:
        state->heap.doubts |= command->argument;
        break;
    case COMMAND_ALLOW:
        state->alert_below_ns = state->credit_ns - command->argument;
        barrier();
        state->alerted = 0;
        break;
    case COMMAND_RESCANNED:
        state->rescan_asked = 0;
        break;
    default:
    }
    command->credit_ns = state->credit_ns;
    command->spent_ns = state->spent_ns;
    command->cpu_ns = state->cpu_ns;
    return 0;
}
