// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Notices other tracers' return probes. The kernel runs one in every process that has a breakpoint
// at the function's entry, whichever process it was meant for, and that doubles a hit's cost.
#pragma once

#include "bpf/base.h"
#include "include/site.h"

#define SURVEY_EVERY_NS 100000000
#define MOST_CONSUMERS 4096

enum foreign_return {
    RETURN_NONE,
    RETURN_POSSIBLE,
    RETURN_CERTAIN,
};

// Asks user space to measure what a return costs.
__u32 has_met_returns;

struct survey {
    struct list_head *head, *node;
    bool has_return;
};

static long survey_consumer(__u32 index, struct survey *survey)
{
    struct list_head *node = survey->node;

    survey->node = node = BPF_CORE_READ(node, next);
    if (!node || node == survey->head)
        return 1;
    struct uprobe_consumer *consumer =
        (void *)node - bpf_core_field_offset(struct uprobe_consumer, cons_node);
    survey->has_return = BPF_CORE_READ(consumer, ret_handler);
    return survey->has_return;
}

// Whether anyone has a return probe on the breakpoint that is being handled.
__noinline int breakpoint_has_return(void)
{
    struct task_struct *task = bpf_get_current_task_btf();

    if (!bpf_core_field_exists(struct uprobe_consumer, cons_node))
        return false;
    void *uprobe =
        (void *)BPF_CORE_READ(task, utask, auprobe) - bpf_core_field_offset(struct uprobe, arch);
    struct list_head *head = uprobe + bpf_core_field_offset(struct uprobe, consumers);
    struct survey survey = {head, head, false};

    bpf_loop(MOST_CONSUMERS, survey_consumer, &survey, 0);
    return survey.has_return;
}

// For a hit on a function's entry.
static __always_inline enum foreign_return foreign_return_at(struct site *site,
                                                             struct process_state *state, __u64 now)
{
    struct task_struct *task = bpf_get_current_task_btf();

    // A process gets this area with its first return probe, or its first step.
    if (!task->mm->uprobes_state.xol_area ||
        (settings.follows_returns && site_takes_return_probe(site)))
        return RETURN_NONE;
    // Before Linux 6.12 a program cannot find the breakpoint that it runs for.
    if (!bpf_core_field_exists(struct uprobe_consumer, cons_node)) {
        if (BPF_CORE_READ(task, utask, vaddr)) // of the thread's last step
            state->has_stepped = true;
        return state->has_stepped ? RETURN_NONE : RETURN_POSSIBLE;
    }

    __u32 period = now / SURVEY_EVERY_NS;
    if (site->surveyed_in != period) {
        site->surveyed_in = period;
        site->has_return = breakpoint_has_return();
        has_met_returns |= site->has_return;
    }
    return site->has_return ? RETURN_CERTAIN : RETURN_NONE;
}
