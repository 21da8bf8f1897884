// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Adds to the aggregates.
#pragma once

#include "bpf/base.h"
#include "include/counts.h"

struct count_table {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, COUNT_ENTRIES);
    __type(key, struct count_key);
    __type(value, struct count);
} counts_even SEC(".maps"), counts_odd SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1); // set to the number of CPUs
    __type(key, __u32);
    __type(value, struct count_writers);
} count_writers SEC(".maps");

// New stacks, and empty records that ask for a table to be emptied.
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096); // set at load
} collector_ring SEC(".maps");

volatile __u32 count_side;
alignas(64) __u64 count_entries[2]; // apart from what every hit reads

// A claim on one table, which user space leaves alone until it is released.
struct counter {
    __u64 *active;
    __u32 side;
    struct count_key key;
};

static __always_inline bool counter_open(struct counter *counter, const struct process_state *state)
{
    __u32 cpu = bpf_get_smp_processor_id();
    struct count_writers *writers = bpf_map_lookup_elem(&count_writers, &cpu);
    if (!writers)
        return false;
    __u32 side = count_side & 1;
    atomic_add(&writers->active[side], 1);
    if ((count_side & 1) != side) {
        atomic_add(&writers->active[side], -1);
        side = !side;
        atomic_add(&writers->active[side & 1], 1);
    }
    counter->side = side & 1;
    counter->active = &writers->active[side & 1];
    counter->key = (struct count_key){.process = state->identity.id, .lane = cpu};
    return true;
}

static __always_inline void counter_close(struct counter *counter)
{
    atomic_add(counter->active, -1);
}

// Adds to the entry for the counter's key, if there is one.
static __always_inline bool counter_add_known(struct counter *counter, __u64 calls, __u64 bytes)
{
    struct count *count;
    // Two calls, since a lookup is inlined only where the map is a constant.
    if (counter->side) {
        count = bpf_map_lookup_elem(&counts_odd, &counter->key);
        asm volatile("" : : "i"(1));
    } else {
        count = bpf_map_lookup_elem(&counts_even, &counter->key);
        asm volatile("" : : "i"(0));
    }
    if (!count)
        return false;
    atomic_add(&count->calls, calls);
    atomic_add(&count->bytes, bytes);
    return true;
}

static __always_inline bool counter_add_new(struct counter *counter, __u64 calls, __u64 bytes)
{
    struct count count = {calls, bytes};
    void *table = counter->side ? (void *)&counts_odd : (void *)&counts_even;
    if (bpf_map_update_elem(table, &counter->key, &count, BPF_NOEXIST))
        return counter_add_known(counter, calls, bytes);
    if (atomic_add(&count_entries[counter->side & 1], 1) == COUNT_ENTRIES_WAKE)
        bpf_ringbuf_output(&collector_ring, &count, 0, BPF_RB_FORCE_WAKEUP);
    return true;
}

static __always_inline bool counter_add(struct counter *counter, __u64 calls, __u64 bytes)
{
    return counter_add_known(counter, calls, bytes) || counter_add_new(counter, calls, bytes);
}

static __always_inline void counter_select(struct counter *counter, enum count_kind kind,
                                           __u32 layer, __u64 what)
{
    counter->key.kind = kind;
    counter->key.layer = layer;
    counter->key.what = what;
}
