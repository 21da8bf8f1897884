// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Turns a hit on a sampler's USDT probe, ours or a program's own, into weighted counts.
#pragma once

#include "bpf/account/allocation.h"
#include "include/sampler.h"

static __always_inline bool count_weighted(struct counter *counter, enum count_kind kind,
                                           __u32 layer, __u64 what, __u64 size, __u64 weight)
{
    __u64 calls = calls_of(size, weight);

    counter_select(counter, kind, layer | COUNT_WEIGHTED, what);
    if (!counter_add(counter, calls, weight))
        return false;
    counter_select(counter, kind, layer | COUNT_SPREAD, what);
    return weight == size ||
           counter_add(counter, spread_of(CALL_UNITS, calls), spread_of(size, weight));
}

// Counts the request in `thread->born`. Our own sampler has counted its size already.
GLOBAL int sample_count(struct process_state *state, struct thread *thread, bool is_ours)
{
    struct counter counter;

    if (!state || !thread || !counter_open(&counter, state))
        return 0;
    const struct block *block = &thread->born;
    __u32 layer = block->layer & ~FROM_SAMPLER;
    if (!is_ours && !count_weighted(&counter, COUNT_SIZE, layer, key_of_size(block->size),
                                    block->size, block->weight))
        process_drop(state, LOSS_COUNT_TABLE_FULL);
    if (state->wants_stacks &&
        (!block->stack || count_entries[counter.side & 1] >= COUNT_ENTRIES_STACKS ||
         !count_weighted(&counter, COUNT_STACK, layer, block->stack, block->size, block->weight)))
        process_drop(state, LOSS_STACK_TABLE_FULL);
    counter_close(&counter);
    return 0;
}

static __always_inline void sample_allocation(const struct visit *visit, const struct site *site,
                                              __u64 address)
{
    struct process_state *state = visit->state;
    struct thread *thread = visit->thread;
    bool wants_stack = state->wants_stacks;
    __u64 size, weight, details;

    if (!operand_read(&site->size, &thread->registers, &size) ||
        !operand_read(&site->count, &thread->registers, &weight) ||
        !operand_read(&site->extra, &thread->registers, &details)) {
        process_drop(state, LOSS_SIZE_UNREADABLE);
        return;
    }
    if (size >= IMPOSSIBLE_SIZE || weight >= IMPOSSIBLE_SIZE || !size_is_wanted(size) ||
        (details & SAMPLE_LAYER_MASK) >= LAYER_MMAP)
        return;
    if (wants_stack) {
        walk_from_registers(visit);
        thread->walk.hidden_file = site->flags & SITE_OUR_SAMPLER ? site->place.file : 0;
        walk_finish(&thread->walk, state);
        if (thread->walk.record.cut == LOSS_STACK_FILE_PENDING)
            process_ask_rescan(state);
    }
    block_expect(thread, (details & SAMPLE_LAYER_MASK) | FROM_SAMPLER, size,
                 weight > size ? weight : size, wants_stack);
    sample_count(state, thread, site->flags & SITE_OUR_SAMPLER);
    if (!settings.follows_blocks || (details & SAMPLE_FAILED))
        return;
    if (details & SAMPLE_UNFOLLOWED)
        process_drop(state, LOSS_LIVE_TABLE_FULL);
    else if (details & SAMPLE_NEEDS_NO_FREE)
        process_drop(state, LOSS_LIVE_UNFOLLOWED);
    else
        block_put(state, thread, address, true);
}

static __always_inline void sample_hit(const struct visit *visit, const struct site *site)
{
    struct process_state *state = visit->state;
    struct thread *thread = visit->thread;
    __u64 subject;

    if (!operand_read(&site->subject, &thread->registers, &subject))
        return;
    switch (site->probe) {
    case PROBE_ALLOC:
        sample_allocation(visit, site, subject);
        break;
    case PROBE_FREE:
        block_free(state, thread, subject);
        break;
    case PROBE_UNFREE:
        if (subject == thread->freed_address)
            block_restore(state, thread, subject, &thread->freed);
        break;
    case PROBE_MISSED:
        block_missed(state, thread, subject);
        break;
    default:
    }
}
