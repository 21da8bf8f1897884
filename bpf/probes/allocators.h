// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The program on every allocator's sites.
#pragma once

#include "bpf/account/allocation.h"
#include "bpf/account/mapping.h"
#include "bpf/account/neighbours.h"
#include "bpf/account/sample.h"

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, MAX_SITES);
    __type(key, __u32);
    __type(value, struct site);
} sites SEC(".maps");

static __always_inline void on_entry(const struct visit *visit, const struct site *site,
                                     __u32 index)
{
    __u64 block;

    if (site->layer == LAYER_MMAP)
        mapping_count(visit, site);
    else if (!(site->flags & SITE_FREES))
        allocation_count(visit, site, index);
    else if (probes_follow(visit->state) &&
             operand_read(&site->subject, &visit->thread->registers, &block))
        block_free(visit->state, visit->thread, block);
}

static __always_inline void announce_slot(struct process_state *state, const struct site *site,
                                          const struct registers *registers)
{
    __u64 slot;
    if (operand_read(&site->subject, registers, &slot))
        process_announce(state, EVENT_SAMPLER_SLOT, slot);
}

// Global, so that it takes none of the stack that walks need.
GLOBAL int site_charge(struct process_state *state, struct thread *thread, struct site *site,
                       bool is_return)
{
    if (!state || !thread || !site)
        return 0;
    bool is_crowded = !is_return && has_foreign_return(site, thread->started_ns);
    bool is_stepped = (site->flags & SITE_STEPPED) && !is_return;
    bool is_our_sampler = site->flags & SITE_OUR_SAMPLER;
    struct visit visit = {.state = state, thread};

    visit_end(&visit,
              (is_stepped ? trap_costs.stepped_ns : trap_costs.emulated_ns) +
                  (is_crowded ? trap_costs.return_ns : 0) +
                  (is_our_sampler ? 0 : state->links * trap_costs.link_ns),
              is_crowded ? COST_DOUBTFUL : 0, is_our_sampler);
    return 0;
}

TAIL_ARRAY(on_allocation);

SEC("uprobe")
int on_allocation(struct pt_regs *ctx)
{
    KEEP_TASK_STACK(ctx, on_allocation);
    __u64 cookie = bpf_get_attach_cookie(ctx);
    __u32 index = cookie;
    struct site *site = bpf_map_lookup_elem(&sites, &index);
    struct process_state *state = process_current();
    struct visit visit;

    if (!site || !state || !visit_start(&visit, state))
        return 0;
    if (state->mode != MODE_EXACT)
        site->activity++;
    if ((cookie & COOKIE_RETURN) || (site->flags & SITE_RETURNS)) {
        registers_save(&visit.thread->registers, ctx);
        if (settings.follows_returns)
            call_return(state, visit.thread,
                        visit.thread->registers.value[REG_STACK] +
                            (cookie & COOKIE_RETURN ? 0 : sizeof(__u64)));
    } else if (site->flags & SITE_FREES_CODE) {
        atomic_add(&state->code_epoch, 1);
    } else if (visit.counts || site->probe) {
        registers_save(&visit.thread->registers, ctx);
        if (site->probe)
            visit.thread->window = 0;
        if (!site->probe)
            on_entry(&visit, site, index);
        else if (site->probe == PROBE_CLAIM)
            announce_slot(state, site, &visit.thread->registers);
        else if (state->mode != MODE_OFF)
            sample_hit(&visit, site);
    }
    if (visit.thread->started_ns)
        site_charge(state, visit.thread, site, cookie & COOKIE_RETURN);
    return 0;
}
