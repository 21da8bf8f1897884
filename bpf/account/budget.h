// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The kernel's half of the budget: a token bucket, and the CPU time by which windows are scaled.
#pragma once

#include "bpf/account/counts.h"
#include "bpf/account/processes.h"

#define REFILL_EVERY_NS 1000000
#define IMAGE_LIFE_NS 500000000
#define YOUNG_NS 2000000000ULL
#define SHARED_ALLOWANCE_NS (10 * ALLOWANCE_NS)
#define LEAST_ALLOWANCE_NS 200000

// The watched thread that a CPU is running, if any. Written only from that CPU, except `since_ns`.
struct running {
    __u64 since_ns;
    __u32 process;
    __u32 tgid;
    __u32 tid;
    __u32 padding[11];
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1); // set to the number of CPUs
    __type(key, __u32);
    __type(value, struct running);
} running SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 18);
} alert_ring SEC(".maps");

struct trap_costs trap_costs;

// Young processes also draw on one bucket between them. Otherwise a build, whose processes each end
// within their allowance, would never be slowed by less than the probes' full cost.
alignas(64) __s64 young_credit_ns;
__u64 young_refilled_ns;

static __always_inline void bucket_refill(__s64 *credit, __u64 *refilled, __s64 capacity, __u64 now)
{
    __u64 last = *refilled;
    if ((__s64)(now - last) < REFILL_EVERY_NS ||
        __sync_val_compare_and_swap(refilled, last, now) != last)
        return;
    __s64 earned = (now - last) / 1000 * settings.budget_ppm / 1000;
    __s64 room = capacity - *credit;
    atomic_add(credit, earned < room ? earned : room);
}

static __always_inline bool young_bucket_is_dry(const struct process_state *state, __u64 cost,
                                                __u64 now)
{
    if (state->mode != MODE_EXACT || state->window ||
        bpf_ktime_get_boot_ns() - state->identity.start_ns > YOUNG_NS)
        return false;
    bucket_refill(&young_credit_ns, &young_refilled_ns, SHARED_ALLOWANCE_NS, now);
    if (young_credit_ns <= 0)
        return state->spent_ns > LEAST_ALLOWANCE_NS;
    atomic_add(&young_credit_ns, -cost);
    return false;
}

static __always_inline void budget_charge(struct process_state *state, __u64 cost, __u64 now)
{
    // In a window the governor allows a fixed sum, which a refill would stretch.
    if (state->mode == MODE_EXACT)
        bucket_refill(&state->credit_ns, &state->refilled_ns, ALLOWANCE_NS, now);
    atomic_add(&state->spent_ns, cost);
    atomic_add(&state->credit_ns, -cost);
    bool dry = state->credit_ns < state->alert_below_ns || young_bucket_is_dry(state, cost, now);
    if (dry && !state->alerted && !__sync_lock_test_and_set(&state->alerted, 1)) {
        struct budget_alert alert = {state->identity.id};
        if (bpf_ringbuf_output(&alert_ring, &alert, sizeof(alert), 0))
            state->alerted = 0;
    }
}

static __always_inline struct running *running_here(void)
{
    __u32 cpu = bpf_get_smp_processor_id();
    return bpf_map_lookup_elem(&running, &cpu);
}

static __always_inline void running_start(struct running *slot, const struct process_state *state,
                                          __u32 tid, __u64 now)
{
    slot->since_ns = now;
    slot->tgid = state->identity.tgid;
    slot->tid = tid;
    barrier();
    slot->process = state->identity.id;
}

// Adds an entry that describes the process's current window.
static __always_inline void window_note(struct process_state *state, enum count_kind kind,
                                        __u32 lane, __u64 what, struct count count)
{
    struct counter counter;
    if (!counter_open(&counter, state))
        return;
    counter_select(&counter, kind, 0, what);
    counter.key.window = state->window;
    counter.key.lane = lane;
    if (!counter_add(&counter, count.calls, count.bytes))
        process_drop(state, LOSS_COUNT_TABLE_FULL);
    counter_close(&counter);
}

// Books the time that the slot's thread has run so far, and whether it now goes to sleep.
static __always_inline void running_settle(struct running *slot, struct process_state *state,
                                           __u64 now, bool sleeps)
{
    __u32 tid = slot->tid;
    if (slot->process != state->identity.id)
        return;
    __u64 since = __sync_lock_test_and_set(&slot->since_ns, now);
    if ((__s64)(now - since) <= 0)
        return;
    atomic_add(&state->cpu_ns, now - since);
    atomic_add(&state->sleeps, sleeps);
    if (state->mode == MODE_WINDOW)
        window_note(state, COUNT_CPU, tid, 0, (struct count){sleeps, now - since});
}

struct settling {
    struct process_state *state;
    __u64 now;
};

static long settle_cpu(__u32 cpu, struct settling *settling)
{
    struct running *slot = bpf_map_lookup_elem(&running, &cpu);
    if (slot)
        running_settle(slot, settling->state, settling->now, false);
    return 0;
}

static __always_inline void period_end(struct process_state *state, enum process_mode old,
                                       __u64 now)
{
    __u64 own_ns = state->cpu_ns - state->spent_ns;
    __s64 ran_ns = own_ns - state->reported_ns;

    __u32 sleeps = __sync_lock_test_and_set(&state->sleeps, 0);

    if (old == MODE_PAUSED || old == MODE_WINDOW)
        window_note(state, COUNT_PERIOD, sleeps, old == MODE_WINDOW ? now - state->opened_ns : 0,
                    (struct count){now - state->closed_ns, ran_ns > 0 ? ran_ns : 0});
    state->reported_ns = own_ns;
    state->closed_ns = now;
}

static __always_inline void budget_set_mode(struct process_state *state, enum process_mode mode)
{
    enum process_mode old = state->mode;
    struct settling settling = {state, bpf_ktime_get_ns()};

    if (mode != MODE_OFF && (mode != MODE_EXACT || old != MODE_EXACT))
        state->heap.doubts |= old == MODE_OFF ? DOUBT_ALL : DOUBT_PROBES;
    if (old == MODE_OFF)
        atomic_add(&state->code_epoch, 1);
    if (!settings.budget_ppm) {
        state->mode = mode;
        return;
    }
    bpf_loop(settings.cpus, settle_cpu, &settling, 0);
    // A period that ends outside a window gets a number of its own too.
    if (old == MODE_PAUSED) {
        state->window++;
        state->opened_ns = settling.now;
    }
    // While it was paused, it may have put one library in another's place unseen.
    if (mode != MODE_PAUSED && settling.now - state->image_ns > IMAGE_LIFE_NS) {
        state->image = mix(state->image, 1);
        state->image_ns = settling.now;
    }
    if (old == MODE_PAUSED)
        atomic_add(&state->code_epoch, 1);
    barrier();
    state->mode = mode;

    if (old != MODE_PAUSED || mode != MODE_WINDOW)
        period_end(state, old, settling.now);
    bucket_refill(&state->credit_ns, &state->refilled_ns, ALLOWANCE_NS, settling.now);
    if (mode == MODE_EXACT) {
        state->alert_below_ns = RESERVE_NS;
        state->alerted = 0;
    }
}
