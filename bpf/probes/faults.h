// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The programs on page faults and on the page allocator. They run for the whole host, so their
// first steps must be cheap.
#pragma once

#include "bpf/account/touch.h"

TAIL_ARRAY(on_fault);

// Attached to the faults of user code, and to those of the kernel, as when read() fills a buffer.
SEC("raw_tp")
int BPF_PROG(on_fault, __u64 address, struct pt_regs *regs, __u64 error)
{
    KEEP_TASK_STACK(ctx, on_fault);
    __u32 tid = bpf_get_current_pid_tgid();
    struct fault *fault = fault_slot(tid);

    if (fault)
        *fault = (struct fault){address, tid, error & FAULT_WRITE};
    return 0;
}

TAIL_ARRAY(on_pages);

SEC("tp_btf/mm_page_alloc")
int BPF_PROG(on_pages, struct page *page, unsigned int order, unsigned int flags)
{
    KEEP_TASK_STACK(ctx, on_pages);
    if (!(flags & GFP_MOVABLE) || !page)
        return 0;
    __u64 ids = bpf_get_current_pid_tgid();
    struct process_state *state = process_find(ids >> 32);
    struct fault *slot = state ? fault_slot(ids) : nullptr;
    if (!slot || !state->wants_stacks || state->mode == MODE_OFF)
        return 0;

    // Now and then, or a slow trickle after a burst would be sampled as thinly as that was.
    __u32 random = bpf_get_prandom_u32();
    if (random < ~0U / 16 && state->touch_shift)
        touch_charge(state, 0, bpf_ktime_get_ns());

    struct fault fault = *slot;
    __u64 size = PAGE_SIZE << order, interval = PAGE_SIZE << state->touch_shift;
    slot->tid = 0;
    // A huge page is as likely to be taken as its small pages together.
    if (size < interval && (random & (interval - 1)) >= size)
        return 0;
    __u64 touched =
        touched_bytes(fault.tid == (__u32)ids ? fault.address : 0, fault.is_write != 0, size);
    if (touched)
        touch_sample(state, touched, size < interval ? touched * interval / size : touched);
    return 0;
}
