// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Tells a request from its echo: realloc may call malloc, memalign may jump to it, and pymalloc
// passes some blocks on. No return probe is needed, since the inner call can be recognised.
#pragma once

#include "bpf/account/threads.h"

#define MALLOC_ALIGNMENT 16

// A call's arguments. Its frame and caller are in the thread's walk, after walk_leave_site().
struct hit {
    __u64 size;
    __u64 subject;
    __u32 site;
};

static __always_inline bool is_inner_call(const struct site *site, const struct thread *thread)
{
    __u64 offset = site->place.at + (thread->walk.native.pc - thread->registers.pc);
    struct file_place place = {site->place.file, offset};
    return offset == place.at && bpf_map_lookup_elem(&inner_calls, &place);
}

static __always_inline __u64 old_block(const struct site *site, const struct hit *hit)
{
    return site->flags & SITE_RESIZES ? hit->subject : 0;
}

// A tail call looks just like the next call from the same place, so all else has to agree too.
static __always_inline bool is_tail_call(const struct site *site, const struct hit *hit,
                                         const struct outer_call *outer)
{
    if (hit->site == outer->site || old_block(site, hit) != outer->block)
        return false;
    if (site->flags & SITE_ALIGNS)
        return outer->jumps & SITE_JUMPS_TO_ALIGNED;
    return (outer->jumps & SITE_JUMPS_TO_PLAIN) && hit->size == outer->size;
}

static __always_inline bool is_nested(const struct site *site, const struct hit *hit,
                                      const struct thread *thread)
{
    const struct outer_call *outer = &thread->outer;
    const struct native_walk *walk = &thread->walk.native;

    if (!outer->frame || (site->flags & SITE_IF_EQUAL))
        return false;
    // pymalloc hands realloc the blocks that came from malloc, whatever their new size.
    if (outer->layer != site->layer)
        return outer->block && outer->block == old_block(site, hit);
    if (walk->sp == outer->frame && walk->pc == outer->caller)
        return is_tail_call(site, hit, outer);
    return walk->sp < outer->frame && is_inner_call(site, thread);
}

static __always_inline void outer_call_start(const struct site *site, const struct hit *hit,
                                             struct thread *thread)
{
    struct outer_call *outer = &thread->outer;

    outer->frame = thread->walk.native.sp;
    outer->caller = thread->walk.native.pc;
    outer->size = hit->size;
    outer->block = old_block(site, hit);
    outer->site = hit->site;
    outer->layer = site->layer;
    outer->jumps = site->flags;
    if ((site->flags & SITE_ALIGNS) && hit->subject > MALLOC_ALIGNMENT)
        outer->jumps &= ~SITE_JUMPS_TO_PLAIN;
}
