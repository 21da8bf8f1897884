// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Turns a hit on the C library's mmap, mremap or brk into a request. Probes on the system calls
// themselves would slow every process on the host.
#pragma once

#include "bpf/account/allocation.h"

#include <linux/mman.h>

#define LEAST_ERROR ((__u64)-4095)

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096); // set at load
} mapping_ring SEC(".maps");

static long note_anonymous(struct task_struct *task, struct vm_area_struct *vma, __u64 *anonymous)
{
    *anonymous = !BPF_CORE_READ(vma, vm_file);
    return 0;
}

// The anonymous memory that the call asks for, or 0.
static __always_inline __u64 mapping_growth(const struct site *site,
                                            const struct registers *registers)
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u64 size, second, third, anonymous = true;

    if (!operand_read(&site->size, registers, &size) ||
        !operand_read(&site->count, registers, &second) ||
        !operand_read(&site->subject, registers, &third))
        return 0;
    if (site->flags & SITE_BRK)
        return size > task->mm->brk ? size - task->mm->brk : 0;
    if (site->flags & SITE_MREMAP) {
        bpf_find_vma(task, third, note_anonymous, &anonymous, 0);
        return anonymous && size > second ? size - second : 0;
    }
    // A reservation is not memory yet, and is often mapped again piece by piece.
    return (third & MAP_ANONYMOUS) && (__u32)second != PROT_NONE ? size : 0;
}

static __always_inline void mapping_tell(struct process_state *state, struct mapping_event *event)
{
    event->time_ns = bpf_ktime_get_ns();
    event->process = state->identity.id;
    if (event->is_counted)
        state->heap.has_mappings = true;
    if (state->heap.has_mappings &&
        !ring_send(&mapping_ring, event, sizeof(*event), sizeof(*event)))
        state->heap.doubts |= DOUBT_PROBES;
}

// Tells of what a call is about to unmap or map over, or of what it has mapped. A return probe
// would not do: these calls are made in signal handlers, and one on an alternate stack makes the
// kernel forget a return that is pending, which kills the process.
GLOBAL int mapping_follow(struct process_state *state, struct thread *thread,
                          const struct site *site)
{
    struct mapping_event event = {};
    __u64 size, second, third, extra;

    if (!state || !thread || !site || !operand_read(&site->size, &thread->registers, &size) ||
        !operand_read(&site->count, &thread->registers, &second) ||
        !operand_read(&site->subject, &thread->registers, &third) ||
        !operand_read(&site->extra, &thread->registers, &extra))
        return 0;
    if (site->flags & SITE_RESULT) {
        bool moves = site->flags & SITE_MREMAP;
        if (extra >= LEAST_ERROR || !(moves || thread->expects_mapping))
            return 0;
        event = (struct mapping_event){third,
                                       moves ? second : 0,
                                       extra,
                                       moves ? size : second,
                                       thread->mapping_stack,
                                       .is_counted = thread->expects_mapping};
    } else if (site->flags & SITE_MUNMAP) {
        event.old_start = third;
        event.old_length = size;
    } else if (!(site->flags & (SITE_MREMAP | SITE_BRK)) && (third & MAP_FIXED)) {
        event.old_start = extra;
        event.old_length = size;
    }
    thread->expects_mapping = false;
    bool is_refused = event.old_length && event.old_start % PAGE_SIZE;
    if ((event.old_length || event.length) && !is_refused)
        mapping_tell(state, &event);
    return 0;
}

static __always_inline void mapping_count(const struct visit *visit, const struct site *site)
{
    struct thread *thread = visit->thread;
    struct walk *walk = &thread->walk;
    bool follows = probes_follow(visit->state);

    if (follows)
        mapping_follow(visit->state, thread, site);
    __u64 size =
        site->flags & (SITE_MUNMAP | SITE_RESULT) ? 0 : mapping_growth(site, &thread->registers);
    if (!size || !size_is_wanted(size))
        return;
    walk_from_registers(visit);
    walk->record.cut = walk_leave_site(walk, site);
    walk_finish(walk, visit->state);
    // An allocator's memory is counted as the blocks that it hands out.
    if (walk->seen_flags & RULE_ALLOCATOR)
        return;
    if (walk->record.cut == LOSS_STACK_MAPS_BUSY || walk->record.cut == LOSS_STACK_FILE_PENDING) {
        process_drop(visit->state, LOSS_MAPPING_UNPLACED);
        return;
    }
    request_count(visit, LAYER_MMAP, size, visit->state->wants_stacks);
    if (follows && (site->flags & SITE_UNFOLLOWED)) {
        process_drop(visit->state, LOSS_LIVE_UNFOLLOWED);
    } else if (follows) {
        thread->mapping_stack = stack_send(&walk->record) ? walk->record.id : 0;
        thread->expects_mapping = true;
    }
}
