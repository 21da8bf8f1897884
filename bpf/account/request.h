// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Counts one request, by size and by stack, and what it cost to do so.
#pragma once

#include "bpf/account/budget.h"
#include "bpf/account/threads.h"

#define TIMED_ONE_IN 64 // with no budget, the cost is only shown, so a sample will do
// Any longer, and a hypervisor or an interrupt had the CPU. That must not use up an allowance.
#define LONGEST_VISIT_NS 1000000

// One run of a program for a watched process.
struct visit {
    struct process_state *state;
    struct thread *thread;
    bool counts;
};

static __always_inline bool visit_start(struct visit *visit, struct process_state *state)
{
    if (state->mode == MODE_OFF && !settings.budget_ppm)
        return false;
    __u64 started_ns = settings.budget_ppm ? bpf_ktime_get_ns() : 0;
    visit->state = state;
    visit->thread = thread_current(state);
    if (!visit->thread)
        return false;
    if (!settings.budget_ppm && ++visit->thread->hits % TIMED_ONE_IN == 0)
        started_ns = bpf_ktime_get_ns();
    visit->thread->started_ns = started_ns;

    __u32 mode = state->mode;
    visit->thread->window = mode == MODE_WINDOW ? state->window : 0;
    visit->counts = mode == MODE_EXACT || mode == MODE_WINDOW;
    process_check_code(state);
    return true;
}

static __always_inline bool visit_open_counter(const struct visit *visit, struct counter *counter)
{
    if (!counter_open(counter, visit->state))
        return false;
    if (visit->thread->window) {
        counter->key.window = visit->thread->window;
        counter->key.lane = bpf_get_current_pid_tgid();
    }
    return true;
}

// A trap makes the processor forget how it came here. That slows varied code far more than a loop,
// which is known by calling from the same place each time.
static __always_inline bool is_in_varied_code(struct thread *thread)
{
    __u64 place = thread->registers.pc ^ thread->registers.value[REG_STACK] << 16;
    bool is_new = place != thread->last_place;
    thread->last_place = place;
    return is_new;
}

// `trap_ns` is what the way here and back takes. Our sampler is thinned, and never paused.
static __always_inline void visit_end(const struct visit *visit, __u32 trap_ns, __u32 marks,
                                      bool is_our_sampler)
{
    struct counter counter;

    if (!visit_open_counter(visit, &counter))
        return;
    __u64 weight = settings.budget_ppm ? 1 : TIMED_ONE_IN;
    __u64 now = bpf_ktime_get_ns();
    struct running *slot = running_here();
    // If it was preempted in the middle, the wait is no cost of ours.
    __u64 started = slot && slot->since_ns > visit->thread->started_ns && slot->since_ns <= now
                        ? slot->since_ns
                        : visit->thread->started_ns;
    __u64 cost = (now - started < LONGEST_VISIT_NS ? now - started : LONGEST_VISIT_NS) + trap_ns;
    counter_select(&counter, COUNT_COST, 0, is_in_varied_code(visit->thread) * COST_VARIED | marks);
    // Only a window's calls cannot be counted without their cost.
    if (!counter_add(&counter, weight, cost * weight) && visit->thread->window)
        process_drop(visit->state, LOSS_COUNT_TABLE_FULL);
    counter_close(&counter);
    if (!settings.budget_ppm)
        return;

    if (is_our_sampler) {
        atomic_add(&visit->state->sampler_ns, cost);
        atomic_add(&visit->state->sampler_traps, 1);
        return;
    }
    // A thread that was running before we came has not been seen by the scheduler's probe.
    if (slot && slot->process != visit->state->identity.id)
        running_start(slot, visit->state, bpf_get_current_pid_tgid(), visit->thread->started_ns);
    budget_charge(visit->state, cost, now);
}

static __always_inline bool stack_send(const struct stack_record *record)
{
    __u64 *slot = sent_slot(record->id);
    __u64 size = __builtin_offsetof(struct stack_record, frames) + record->depth * sizeof(__u64);

    if (!slot ||
        (*slot != record->id && !ring_send(&collector_ring, record, size, sizeof(*record))))
        return false;
    *slot = record->id;
    return true;
}

static __always_inline __u32 log2_floor(__u64 value)
{
    __u32 bit = 0;
#pragma unroll
    for (__u32 shift = 32; shift; shift /= 2) {
        // Without branches, which would multiply the verifier's work
        __u32 step = (-(value >> shift) >> 63) * shift;
        barrier_var(step);
        value >>= step;
        bit += step;
    }
    return bit;
}

static __always_inline __u64 key_of_size(__u64 size)
{
    return size <= EXACT_SIZE_LIMIT ? size : size_key(size, log2_floor(size - 1));
}

// How many calls a sample stands for, in CALL_UNITS.
static __always_inline __u64 calls_of(__u64 size, __u64 weight)
{
    return weight == size || !size ? CALL_UNITS : (weight * CALL_UNITS + size / 2) / size;
}

// The variance that a sample adds to a sum, less SPREAD_SHIFT bits.
static __always_inline __u64 spread_of(__u64 own, __u64 weight)
{
    return (weight * (weight - own) >> SPREAD_SHIFT) + 1;
}

static __always_inline bool size_is_wanted(__u64 size)
{
    return size >= settings.min_size && size <= settings.max_size;
}

// `walked` says that the thread's walk holds the request's stack.
static __always_inline void request_count(const struct visit *visit, __u32 layer, __u64 size,
                                          bool walked)
{
    const struct stack_record *record = &visit->thread->walk.record;
    bool possible = size < IMPOSSIBLE_SIZE;
    struct counter counter;

    if (!visit_open_counter(visit, &counter))
        return;
    if (!possible)
        counter_select(&counter, COUNT_OVERSIZE, layer, 0);
    else
        counter_select(&counter, COUNT_SIZE, layer, key_of_size(size));

    if (!counter_add(&counter, 1, possible ? size : 0)) {
        process_drop(visit->state, LOSS_COUNT_TABLE_FULL);
    } else if (walked && possible) {
        counter_select(&counter, COUNT_STACK, layer, record->id);
        if (!counter_add_known(&counter, 1, size) &&
            (count_entries[counter.side & 1] >= COUNT_ENTRIES_STACKS || !stack_send(record) ||
             !counter_add_new(&counter, 1, size)))
            process_drop(visit->state, LOSS_STACK_TABLE_FULL);
        if (record->cut == LOSS_STACK_FILE_PENDING)
            process_ask_rescan(visit->state);
    }
    counter_close(&counter);
}
