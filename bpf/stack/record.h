// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Builds a stack's record, and tells user space of each thing once.
#pragma once

#include "bpf/base.h"
#include "include/unwind.h"

#define SENT_SLOTS (1 << 18)

// The ids of the stacks and codes that user space has. One that is pushed out is merely sent again.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, SENT_SLOTS);
    __type(key, __u32);
    __type(value, __u64);
} sent SEC(".maps");

static __always_inline __u64 *sent_slot(__u64 id)
{
    __u32 index = (id >> 32) % SENT_SLOTS;
    return bpf_map_lookup_elem(&sent, &index);
}

// The reader is woken only when the ring starts to fill.
static __always_inline bool ring_send(void *ring, const void *data, __u64 size, __u64 most)
{
    bool filling =
        bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) > bpf_ringbuf_query(ring, BPF_RB_RING_SIZE) / 8;
    barrier_var(size);
    return size <= most && !bpf_ringbuf_output(ring, (void *)data, size,
                                               filling ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

static __always_inline bool record_add(struct stack_record *record, __u64 frame)
{
    __u64 depth = record->depth;

    barrier_var(depth);
    if (depth >= MAX_FRAMES)
        return false;
    record->frames[depth] = frame;
    record->depth = depth + 1;
    record->id = mix(record->id, frame);
    return true;
}
