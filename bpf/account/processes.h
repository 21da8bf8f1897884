// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The table of watched processes.
#pragma once

#include "bpf/base.h"

#define MAX_DRAFTS 1024 // at one moment

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, MAX_PROCESSES);
    __type(key, __u32); // tgid
    __type(value, struct process_state);
} processes SEC(".maps");

// A record is too large for the stack, and must not be seen before it is whole. So it is made here.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, MAX_DRAFTS);
    __type(key, __u32); // the process's id
    __type(value, struct process_state);
} drafts SEC(".maps");

__u64 blank_process[sizeof(struct process_state) / 8];

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 20);
} process_ring SEC(".maps");

__u32 last_process_id;
__u64 host_losses[LOSS_COUNT];

static __always_inline struct process_state *process_find(__u32 tgid)
{
    return bpf_map_lookup_elem(&processes, &tgid);
}

static __always_inline struct process_state *process_current(void)
{
    return process_find(bpf_get_current_pid_tgid() >> 32);
}

static __always_inline void process_drop(struct process_state *state, enum loss loss)
{
    atomic_add(&state->dropped[loss], 1);
    atomic_add(&host_losses[loss], 1);
}

// Fills all but the id. False for what heapsnoop's PID namespace cannot see.
static __always_inline bool process_identify(struct task_struct *task,
                                             struct process_identity *identity)
{
    struct task_struct *leader = task->group_leader;
    struct pid *pid = BPF_CORE_READ(leader, thread_pid);
    __u32 own_level = BPF_CORE_READ(pid, level);
    void *numbers = (void *)pid + bpf_core_field_offset(struct pid, numbers);

    identity->pid = 0;
    for (__u32 level = 0; level <= own_level && level <= MAX_PID_NS_LEVEL; level++) {
        struct upid *number = numbers + level * bpf_core_type_size(struct upid);
        identity->ns_pid = BPF_CORE_READ(number, nr);
        if (BPF_CORE_READ(number, ns, ns.inum) == settings.pid_namespace)
            identity->pid = identity->ns_pid;
    }
    identity->tgid = task->tgid;
    identity->start_ns = BPF_CORE_READ(leader, start_boottime);
    identity->borrows_memory = BPF_CORE_READ(task, mm) == BPF_CORE_READ(task, real_parent, mm);
    BPF_CORE_READ_STR_INTO(&identity->comm, leader, comm);
    return identity->pid != 0 && !(task->flags & PF_KTHREAD);
}

// Gives the task's process a record. A new child may have been enrolled a moment ago, so only an
// exec `replaces` one that is there.
static __noinline struct process_state *process_create(struct task_struct *task, bool wants_stacks,
                                                       bool replaces)
{
    struct process_identity identity = {};
    long status = -ENOMEM;

    if (!process_identify(task, &identity))
        return nullptr;
    identity.id = atomic_add(&last_process_id, 1) + 1;
    bpf_map_update_elem(&drafts, &identity.id, blank_process, BPF_ANY);
    struct process_state *draft = bpf_map_lookup_elem(&drafts, &identity.id);
    if (draft) {
        draft->identity = identity;
        draft->image = mix(settings.seed, identity.id);
        draft->wants_stacks = wants_stacks;
        draft->credit_ns = ALLOWANCE_NS;
        draft->alert_below_ns = RESERVE_NS;
        status = bpf_map_update_elem(&processes, &identity.tgid, draft,
                                     replaces ? BPF_ANY : BPF_NOEXIST);
        bpf_map_delete_elem(&drafts, &identity.id);
    }
    if (status && status != -EEXIST) {
        atomic_add(&host_losses[LOSS_PROCESS_TABLE_FULL], 1);
        return nullptr;
    }
    return process_find(identity.tgid);
}

static __always_inline struct process_event *event_start(enum event_type type)
{
    struct process_event *event = bpf_ringbuf_reserve(&process_ring, sizeof(*event), 0);
    if (!event) {
        atomic_add(&host_losses[LOSS_PROCESS_EVENT], 1);
        return nullptr;
    }
    *event = (struct process_event){.type = type, .time_ns = bpf_ktime_get_ns()};
    return event;
}

static __always_inline void process_announce(const struct process_state *state,
                                             enum event_type type, __u32 parent)
{
    struct process_event *event = event_start(type);
    if (!event)
        return;
    event->identity = state->identity;
    event->parent = parent;
    __builtin_memcpy(event->dropped, state->dropped, sizeof(event->dropped));
    event->heap = state->heap;
    bpf_ringbuf_submit(event, 0);
}

// Has user space look at the process's mappings, once however often it is asked.
static __always_inline void process_ask_rescan(struct process_state *state)
{
    if (!state->rescan_asked && !__sync_lock_test_and_set(&state->rescan_asked, 1))
        process_announce(state, EVENT_CODE_CHANGED, 0);
}

// After a change, forgets the rules cached for the process: another library may lie where one was.
static __always_inline void process_check_code(struct process_state *state)
{
    __u64 code_pages = bpf_get_current_task_btf()->mm->exec_vm;

    if (code_pages == state->code_pages)
        return;
    state->code_pages = code_pages;
    state->image = mix(state->image, 1);
    process_ask_rescan(state);
}
