// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The program on every allocator's sites.
#pragma once

#include "bpf/account/allocation.h"
#include "bpf/account/mapping.h"

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, MAX_SITES);
    __type(key, __u32);
    __type(value, struct site);
} sites SEC(".maps");

TAIL_ARRAY(on_allocation);

SEC("uprobe")
int on_allocation(struct pt_regs *ctx)
{
    KEEP_TASK_STACK(ctx, on_allocation);
    __u32 index = bpf_get_attach_cookie(ctx);
    struct site *site = bpf_map_lookup_elem(&sites, &index);
    struct process_state *state = process_current();
    struct visit visit;

    if (!site || !state || !visit_start(&visit, state))
        return 0;
    if (state->mode != MODE_EXACT)
        site->activity++;
    if (site->flags & SITE_FREES_CODE) {
        atomic_add(&state->code_epoch, 1);
    } else if (visit.counts) {
        registers_save(&visit.thread->registers, ctx);
        if (site->layer == LAYER_MMAP)
            mapping_count(&visit, site);
        else
            allocation_count(&visit, site, index);
    }
    visit_end(&visit,
              (site->flags & SITE_STEPPED ? trap_costs.stepped_ns : trap_costs.emulated_ns) +
                  state->links * trap_costs.link_ns);
    return 0;
}
