// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Each thread's working memory. It cannot be per CPU, since the programs can be preempted.
#pragma once

#include "bpf/account/processes.h"
#include "bpf/registers.h"
#include "bpf/stack/walk.h"

// A call that is under way and may yet reach another site.
struct outer_call {
    __u64 frame; // its CFA; 0 if there is no such call
    __u64 caller;
    __u64 size;
    __u64 block;
    __u32 site;
    __u16 layer;
    __u16 jumps; // the tail calls that its code has and its arguments allow
};

// One whose return probe is awaited.
struct followed_call {
    __u64 frame; // its CFA; 0 if there is no such call
    __u64 place; // where it puts its block, or the block that it resizes in place
    __u64 old_address;
    struct block old;
    __u32 flags;
    __u32 expects; // the block that is in `born`
};

struct thread {
    __u64 hits;
    __u64 started_ns; // of this hit; 0 if it is not timed
    __u64 window;     // that it falls in, or 0
    __u64 last_place;
    struct outer_call outer;
    struct followed_call call;
    __u64 mapping_stack, expects_mapping;
    struct block born, freed;
    __u64 freed_address, last_block;
    struct registers registers;
    struct walk walk;
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, MAX_THREADS);
    __type(key, __u32);
    __type(value, struct thread);
} threads SEC(".maps");

__u64 blank_thread[sizeof(struct thread) / 8];

static __always_inline struct thread *thread_current(struct process_state *state)
{
    __u32 tid = bpf_get_current_pid_tgid();
    struct thread *thread = bpf_map_lookup_elem(&threads, &tid);
    if (thread)
        return thread;
    bpf_map_update_elem(&threads, &tid, blank_thread, BPF_NOEXIST);
    thread = bpf_map_lookup_elem(&threads, &tid);
    if (!thread)
        process_drop(state, LOSS_THREAD_TABLE_FULL);
    return thread;
}

static __always_inline void thread_forget(__u32 tid)
{
    if (bpf_map_lookup_elem(&threads, &tid))
        bpf_map_delete_elem(&threads, &tid);
}

static_assert(sizeof(struct thread) <= 8192 - 64, "with its hash header it fits a slab object");
