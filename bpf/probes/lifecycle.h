// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Follows processes through fork, exec and exit, and their threads on and off the CPUs.
#pragma once

#include "bpf/account/budget.h"
#include "bpf/account/threads.h"

static __noinline void process_end(struct process_state *state, struct task_struct *task,
                                   enum event_type type)
{
    budget_set_mode(state, MODE_OFF);
    if (type == EVENT_EXIT)
        BPF_CORE_READ_STR_INTO(&state->identity.comm, task, group_leader, comm);
    process_announce(state, type, 0);
}

static __noinline void announce_outsider(struct task_struct *task)
{
    struct process_identity identity = {};
    if (!settings.report_outsiders || !process_identify(task, &identity))
        return;
    struct process_event *event = event_start(EVENT_OUTSIDER);
    if (event) {
        event->identity = identity;
        bpf_ringbuf_submit(event, 0);
    }
}

TAIL_ARRAY(on_fork);

SEC("tp_btf/sched_process_fork")
int BPF_PROG(on_fork, struct task_struct *parent_task, struct task_struct *child_task)
{
    KEEP_TASK_STACK(ctx, on_fork);
    if (child_task->pid != child_task->tgid)
        return 0;
    struct process_state *parent = process_find(parent_task->tgid);
    bool is_ours = parent && parent->identity.pid == settings.own_pid;
    if (is_ours || (!parent && !settings.watch_all)) {
        if (!is_ours)
            announce_outsider(child_task);
        return 0;
    }
    struct process_state *child =
        process_create(child_task, parent ? parent->wants_stacks : settings.wants_stacks, false);
    if (!child)
        return 0;
    if (parent) {
        child->interpreters = parent->interpreters;
        child->interpreters.python.sees_deallocs = false; // it may be born paused
        child->heap.doubts = settings.watch_all && parent->mode != MODE_EXACT ? DOUBT_PROBES : 0;
    }
    child->identity.borrows_memory =
        BPF_CORE_READ(child_task, mm) == BPF_CORE_READ(parent_task, mm);
    process_announce(child, EVENT_FORK, parent ? parent->identity.id : 0);
    return 0;
}

TAIL_ARRAY(on_exec);

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *task, int old_tid)
{
    KEEP_TASK_STACK(ctx, on_exec);
    struct process_state *old = process_find(task->tgid);
    if (!old && !settings.watch_all) {
        announce_outsider(task);
        return 0;
    }
    __u32 old_id = old ? old->identity.id : 0;
    bool wants_stacks = old ? old->wants_stacks : settings.wants_stacks;
    thread_forget(old_tid);
    if (old)
        process_end(old, task, EVENT_REPLACED);
    struct process_state *state = process_create(task, wants_stacks, true);
    if (state)
        process_announce(state, old_tid == task->tgid ? EVENT_EXEC : EVENT_THREAD_EXEC, old_id);
    return 0;
}

TAIL_ARRAY(on_exit);

SEC("tp_btf/sched_process_exit")
int BPF_PROG(on_exit, struct task_struct *task)
{
    KEEP_TASK_STACK(ctx, on_exit);
    __u32 tgid = task->tgid;
    struct process_state *state = process_find(tgid);
    thread_forget(task->pid);
    if (!state)
        return 0;
    if (task->signal->live.counter == 0) {
        process_end(state, task, EVENT_EXIT);
        bpf_map_delete_elem(&processes, &tgid);
    }
    return 0;
}

static __always_inline void announce_if_dormant(struct process_state *state)
{
    if (state->is_dormant && __sync_lock_test_and_set(&state->is_dormant, 0))
        process_announce(state, EVENT_WOKEN, 0);
}

TAIL_ARRAY(on_switch);

// Loaded only under a budget. The process clocks of other processes lag by up to a tick, which is
// longer than a window.
SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempted, struct task_struct *previous, struct task_struct *next,
             unsigned int previous_state)
{
    KEEP_TASK_STACK(ctx, on_switch);
    struct running *slot = running_here();
    if (!slot)
        return 0;
    struct process_state *leaving = slot->process ? process_find(slot->tgid) : nullptr;
    __u64 now = 0;
    if (leaving) {
        now = bpf_ktime_get_ns();
        running_settle(slot, leaving, now, !preempted && previous_state);
    }
    slot->process = 0;
    struct process_state *coming = next->tgid ? process_find(next->tgid) : nullptr;
    if (coming) {
        running_start(slot, coming, next->pid, now ? now : bpf_ktime_get_ns());
        announce_if_dormant(coming);
    }
    return 0;
}
