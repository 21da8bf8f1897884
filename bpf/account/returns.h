// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Follows a call from its entry to its return, where its block is known. What it
// lets go of leaves the table at the entry, before another thread can be given the same address,
// but counts as live until the return.
#pragma once

#include "bpf/account/blocks.h"

static __always_inline bool probes_follow(const struct process_state *state)
{
    return settings.follows_returns && state->mode == MODE_EXACT && !state->heap.doubts;
}

GLOBAL int call_release_old(struct process_state *state, struct thread *thread)
{
    if (!state || !thread)
        return 0;
    thread->freed = thread->call.old;
    thread->freed_address = thread->call.old_address;
    thread->call.old_address = 0;
    return block_release(state, thread, false);
}

// False if it is a part of the call that is being followed.
static __always_inline bool call_start(struct process_state *state, struct thread *thread,
                                       const struct site *site, bool is_nested)
{
    __u64 frame = thread->walk.native.sp;

    if (is_nested && thread->call.frame >= frame)
        return false;
    // The last one threw, or left by a jump that the plan could not follow.
    if (thread->call.frame && thread->call.expects && (thread->call.flags & SITE_THROWS) &&
        probes_follow(state))
        process_drop(state, LOSS_LIVE_UNFOLLOWED);
    thread->call.frame = frame;
    thread->call.flags = site->flags;
    thread->call.expects = false;
    if (thread->call.old_address)
        call_release_old(state, thread);
    return true;
}

static __always_inline void call_take_old(struct process_state *state, struct thread *thread,
                                          __u64 address)
{
    if (!block_remove(state, thread, address))
        return;
    thread->call.old = thread->freed;
    thread->call.old_address = address;
}

// The block that a call has brought, or 0.
static __always_inline __u64 call_block(const struct thread *thread, __u64 result)
{
    const struct followed_call *call = &thread->call;

    if (call->flags & SITE_IN_PLACE) // it returns the size that the block now has
        return result >= thread->born.size ? call->place : 0;
    if (call->flags & SITE_RETURNS_STATUS)
        return (__u32)result || !read_word(call->place, &result) ? 0 : result;
    return result;
}

GLOBAL int call_return(struct process_state *state, struct thread *thread, __u64 frame)
{
    if (!state || !thread || thread->call.frame != frame)
        return 0;
    struct followed_call *call = &thread->call;

    call->frame = 0;
    if (!probes_follow(state))
        return 0;
    __u64 address = call_block(thread, thread->registers.value[REG_RESULT]);
    __u64 old_address = call->old_address;
    if (old_address)
        call_release_old(state, thread);
    if (old_address && address)
        block_bury(state, thread);
    if (old_address && !address)
        block_restore(state, thread, old_address, &call->old);
    else if (address && call->expects)
        block_put(state, thread, address, true);
    return 0;
}
