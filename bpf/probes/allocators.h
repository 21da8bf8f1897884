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

// What the way to the program and back takes.
static __always_inline __u32 price_trap(struct visit *visit, struct site *site, bool is_return)
{
    __u32 links_ns = site->flags & SITE_OUR_SAMPLER ? 0 : visit->state->links * trap_costs.link_ns;

    if (is_return)
        return trap_costs.emulated_ns + links_ns;
    enum foreign_return foreign = foreign_return_at(site, visit->state, visit->started_ns);
    visit->has_doubtful_cost = foreign != RETURN_NONE;
    return (site->flags & SITE_STEPPED ? trap_costs.stepped_ns : trap_costs.emulated_ns) +
           (foreign == RETURN_CERTAIN ? trap_costs.return_ns : 0) + links_ns;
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
        visit.window = site->probe ? 0 : visit.window;
        if (!site->probe)
            on_entry(&visit, site, index);
        else if (site->probe == PROBE_CLAIM)
            announce_slot(state, site, &visit.thread->registers);
        else if (state->mode != MODE_OFF)
            sample_hit(&visit, site);
    }
    if (visit.started_ns)
        visit_end(&visit, price_trap(&visit, site, cookie & COOKIE_RETURN),
                  site->flags & SITE_OUR_SAMPLER);
    return 0;
}
