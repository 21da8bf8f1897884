// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Turns a hit on an allocator's site into a request.
#pragma once

#include "bpf/account/nesting.h"
#include "bpf/account/returns.h"

static __always_inline __u64 saturating_product(__u64 size, __u64 count)
{
    __u64 limit = IMPOSSIBLE_SIZE;
    if (count == 1 || !count || !size)
        return size * count;
    barrier_var(limit);
    return size > limit / count ? limit : size * count;
}

static __always_inline bool hit_read(const struct site *site, const struct registers *registers,
                                     struct hit *hit)
{
    __u64 count;
    if (!operand_read(&site->size, registers, &hit->size) ||
        !operand_read(&site->count, registers, &count) ||
        !operand_read(&site->subject, registers, &hit->subject))
        return false;
    if (site->flags & SITE_DOUBLES)
        hit->size = 1ULL << hit->size % 64;
    hit->size = saturating_product(hit->size, count);
    return true;
}

static __always_inline void walk_from_registers(const struct visit *visit)
{
    walk_start(&visit->thread->walk, visit->state, &visit->thread->registers);
}

static __always_inline void allocation_count(const struct visit *visit, const struct site *site,
                                             __u32 site_index)
{
    struct thread *thread = visit->thread;
    struct hit hit = {.site = site_index};
    bool wants_stack = visit->state->wants_stacks;

    // Past a failed guard the call goes through a hook, and reaches the default function's site.
    if ((site->flags & SITE_IF_EQUAL) && !thread->registers.found_equal)
        return;
    if (!hit_read(site, &thread->registers, &hit)) {
        process_drop(visit->state, LOSS_SIZE_UNREADABLE);
        return;
    }
    if (site->layer == LAYER_PYMALLOC && hit.size - 1 >= PYMALLOC_LIMIT) {
        thread->outer.frame = 0; // malloc gets this request, and counts it
        return;
    }
    bool is_followed = settings.follows_returns && (site->flags & SITE_FOLLOWED), nested = false;
    if (wants_stack || is_followed || thread->outer.frame || (site->flags & SITE_FORWARDS)) {
        walk_from_registers(visit);
        thread->walk.record.cut = walk_leave_site(&thread->walk, site);
        nested = is_nested(site, &hit, thread);
        thread->outer.frame = 0;
        if (site->flags & SITE_FORWARDS)
            outer_call_start(site, &hit, thread);
    }
    // Under a call that cannot be followed, such as pymalloc's realloc, the inner one has the
    // block.
    is_followed = is_followed && call_start(visit->state, thread, site, nested) &&
                  probes_follow(visit->state);
    if (nested && !is_followed)
        return;
    __u64 old = old_block(site, &hit);
    if (!hit.size && old) { // it only frees
        if (is_followed && !(site->flags & SITE_IN_PLACE))
            block_free(visit->state, thread, old);
        return;
    }
    if (is_followed && old)
        call_take_old(visit->state, thread, old);
    if (hit.size < IMPOSSIBLE_SIZE && !size_is_wanted(hit.size))
        return;
    if (wants_stack) {
        if (site->flags & SITE_IN_CALLER)
            walk_from_registers(visit);
        walk_finish(&thread->walk, visit->state);
    }
    if (!nested)
        request_count(visit, site->layer, hit.size, wants_stack);
    if (is_followed) {
        block_expect(thread, site->layer, hit.size, hit.size, wants_stack);
        thread->call.expects = operand_read(&site->extra, &thread->registers, &thread->call.place);
    } else if (probes_follow(visit->state) && (site->flags & SITE_UNFOLLOWED)) {
        process_drop(visit->state, LOSS_LIVE_UNFOLLOWED);
    }
}
