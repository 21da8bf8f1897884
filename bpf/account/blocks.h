// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The table of live blocks, and the levels of the stacks that hold them.
#pragma once

#include "bpf/account/request.h"

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 1); // set at load
    __type(key, struct block_key);
    __type(value, struct block);
} blocks SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 1); // set at load
    __type(key, struct holder_key);
    __type(value, struct holder);
} holders SEC(".maps");

static __always_inline struct holder *holder_of(const struct process_state *state,
                                                const struct block *block, bool create)
{
    struct holder_key key = {block->stack, state->identity.id, block->layer};
    struct holder *holder = bpf_map_lookup_elem(&holders, &key);

    if (holder || !create)
        return holder;
    bpf_map_update_elem(&holders, &key, blank_thread, BPF_NOEXIST);
    return bpf_map_lookup_elem(&holders, &key);
}

static __always_inline void holder_change(struct process_heap *heap, struct holder *holder,
                                          __s64 bytes)
{
    __u64 peaks = heap->peaks;

    if (holder->peaks != peaks) {
        holder->at_peak = holder->bytes;
        holder->peaks = peaks;
    }
    atomic_add(&holder->bytes, bytes);
    __s64 total = atomic_add(&heap->bytes, bytes) + bytes;
    if (total > heap->peak) {
        heap->peak = total;
        atomic_add(&heap->peaks, 1);
    }
}

// Moves a block from the table to `thread->freed`, whose address is 0 if it was not there: it is
// older than our probes, inherited over a fork, or was left out.
GLOBAL int block_remove(struct process_state *state, struct thread *thread, __u64 address)
{
    if (!state || !thread)
        return false;
    struct block_key key = {address, state->identity.id, 0};
    struct block *block = bpf_map_lookup_elem(&blocks, &key);

    thread->freed_address = 0;
    if (!block)
        return false;
    thread->freed = *block;
    if (bpf_map_delete_elem(&blocks, &key))
        return false;
    thread->freed_address = address;
    return true;
}

// Takes `thread->freed` off its stack's level.
GLOBAL int block_release(struct process_state *state, struct thread *thread, bool is_missed)
{
    if (!state || !thread)
        return 0;
    struct holder *holder = holder_of(state, &thread->freed, false);
    if (!holder)
        return 0;
    holder_change(&state->heap, holder, -(__s64)thread->freed.weight);
    if (is_missed) {
        atomic_add(&holder->missed, thread->freed.weight);
        atomic_add(&holder->misses, 1);
    } else if (thread->freed_address == thread->last_block)
        atomic_add(&holder->temporaries, 1);
    return 0;
}

static __always_inline bool block_take(struct process_state *state, struct thread *thread,
                                       __u64 address, bool is_missed)
{
    if (!block_remove(state, thread, address))
        return false;
    block_release(state, thread, is_missed);
    return true;
}

// Books the life of the block in `thread->freed`.
GLOBAL int block_bury(struct process_state *state, struct thread *thread)
{
    struct counter counter;

    if (!state || !thread || !thread->freed_address || !counter_open(&counter, state))
        return 0;
    counter_select(&counter, COUNT_LIFETIME, 0,
                   log2_floor(bpf_ktime_get_ns() - thread->freed.born_ns));
    __u64 calls = calls_of(thread->freed.size, thread->freed.weight);
    counter_add(&counter, calls, calls == CALL_UNITS ? 0 : spread_of(CALL_UNITS, calls));
    counter_close(&counter);
    return 0;
}

static __always_inline void block_free(struct process_state *state, struct thread *thread,
                                       __u64 address)
{
    if (address && block_take(state, thread, address, false))
        block_bury(state, thread);
}

static __always_inline void block_missed(struct process_state *state, struct thread *thread,
                                         __u64 address)
{
    if (block_take(state, thread, address, true))
        process_drop(state, LOSS_FREE_MISSED);
}

// Puts `thread->born` in the table. `is_new` unless it was there before a realloc that failed.
GLOBAL int block_put(struct process_state *state, struct thread *thread, __u64 address, bool is_new)
{
    if (!state || !thread)
        return 0;
    struct block_key key = {address, state->identity.id, 0};
    const struct block copy = thread->born, *block = &copy; // Linux 6.1 takes it from nowhere else
    struct holder *holder = holder_of(state, block, true);
    long status = holder ? bpf_map_update_elem(&blocks, &key, block, BPF_NOEXIST) : -E2BIG;

    if (status) {
        block_missed(state, thread, address);
        if (holder && thread->freed_address)
            status = bpf_map_update_elem(&blocks, &key, block, BPF_NOEXIST);
    }
    if (status || !holder) {
        process_drop(state, LOSS_LIVE_TABLE_FULL);
        return 0;
    }
    holder_change(&state->heap, holder, block->weight);
    if (is_new) {
        atomic_add(&holder->allocated, block->weight);
        if (block->weight != block->size)
            atomic_add(&holder->spread, spread_of(block->size, block->weight));
    }
    thread->last_block = is_new ? address : 0;
    return 0;
}

static __always_inline void block_restore(struct process_state *state, struct thread *thread,
                                          __u64 address, const struct block *block)
{
    thread->born = *block;
    block_put(state, thread, address, false);
}

// Describes the block that the thread's call will bring. `walked`: its walk holds the stack.
static __always_inline void block_expect(struct thread *thread, __u32 layer, __u64 size,
                                         __u64 weight, bool walked)
{
    const struct stack_record *record = &thread->walk.record;

    thread->born = (struct block){walked && stack_send(record) ? record->id : 0, bpf_ktime_get_ns(),
                                  weight, size, layer};
}
