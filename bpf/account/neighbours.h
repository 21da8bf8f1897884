// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Notices other tracers' return probes. The kernel runs one in every process that has a breakpoint
// at the function's entry, whichever process it was meant for, and that doubles a hit's cost.
#pragma once

#include "bpf/base.h"
#include "include/site.h"

#define SURVEY_EVERY_NS 100000000
#define MOST_CONSUMERS 4096

// Asks user space to measure what a return costs.
__u32 has_met_returns;

struct survey {
    void *head, *link; // pointers to the first consumer, and to the next
    bool has_return;
};

// From Linux 6.12 they form a ring of list_heads.
static __always_inline bool consumers_are_ringed(void)
{
    return bpf_core_field_exists(struct uprobe_consumer, cons_node);
}

static long survey_consumer(__u32 index, struct survey *survey)
{
    void *node = nullptr;

    bpf_probe_read_kernel(&node, sizeof(node), survey->link);
    if (!node || node == survey->head)
        return 1;
    struct uprobe_consumer *consumer = node;
    if (consumers_are_ringed()) {
        consumer = node - bpf_core_field_offset(struct uprobe_consumer, cons_node);
        survey->link = node;
    } else {
        survey->link = node + bpf_core_field_offset(struct uprobe_consumer, next);
    }
    survey->has_return = BPF_CORE_READ(consumer, ret_handler);
    return survey->has_return;
}

// Whether anyone has a return probe on the breakpoint that is being handled.
GLOBAL int breakpoint_has_return(void)
{
    struct task_struct *task = bpf_get_current_task_btf();

    if (!bpf_core_field_exists(struct uprobe_task, auprobe))
        return false;
    void *head =
        (void *)BPF_CORE_READ(task, utask, auprobe) - bpf_core_field_offset(struct uprobe, arch);
    if (consumers_are_ringed())
        head += bpf_core_field_offset(struct uprobe, consumers);
    else
        head += bpf_core_field_offset(struct uprobe___chained, consumers);
    struct survey survey = {head, head, false};

    bpf_loop(MOST_CONSUMERS, survey_consumer, &survey, 0);
    return survey.has_return;
}

// For a hit on a function's entry.
static __always_inline bool has_foreign_return(struct site *site, __u64 now)
{
    // A process gets this area with its first return probe, or its first step.
    if (!bpf_get_current_task_btf()->mm->uprobes_state.xol_area ||
        (settings.follows_returns && site_takes_return_probe(site)))
        return false;

    __u32 period = now / SURVEY_EVERY_NS;
    if (site->surveyed_in != period) {
        site->surveyed_in = period;
        site->has_return = breakpoint_has_return();
        if (site->has_return)
            has_met_returns = true;
    }
    return site->has_return;
}
