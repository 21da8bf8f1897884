// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Turns a hit on the C library's mmap, mremap or brk into a request. Probes on the system calls
// themselves would slow every process on the host.
#pragma once

#include "bpf/account/allocation.h"

#include <linux/mman.h>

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

// Drops what the call unmaps or maps over. A mapping that grows comes back whole at the return.
static __always_inline void mapping_release(const struct visit *visit, const struct site *site)
{
    const struct registers *registers = &visit->thread->registers;
    __u64 size, second, third, address;

    if (!operand_read(&site->size, registers, &size) ||
        !operand_read(&site->count, registers, &second) ||
        !operand_read(&site->subject, registers, &third) ||
        !operand_read(&site->extra, registers, &address))
        return;
    if (site->flags & SITE_MREMAP) {
        __u64 kept = size > second ? 0 : (size + PAGE_SIZE - 1) & -PAGE_SIZE;
        address = third + kept;
        size = second > kept ? second - kept : 0;
    } else if (site->flags & SITE_MUNMAP) {
        address = third;
    } else if ((site->flags & SITE_BRK) || !(third & MAP_FIXED)) {
        return;
    }
    mapping_tell(visit->state, address, size, 0, false);
}

static __always_inline void mapping_count(const struct visit *visit, const struct site *site)
{
    struct walk *walk = &visit->thread->walk;
    struct thread *thread = visit->thread;
    bool follows = probes_follow(visit->state);

    if (follows)
        mapping_release(visit, site);
    __u64 size = site->flags & SITE_MUNMAP ? 0 : mapping_growth(site, &thread->registers);
    if (!size || !size_is_wanted(size))
        return;
    walk_from_registers(visit);
    walk->record.cut = walk_leave_site(walk, site);
    __u64 frame = walk->native.sp;
    walk_finish(walk, visit->state);
    // An allocator's memory is counted as the blocks that it hands out.
    if (walk->seen_flags & RULE_ALLOCATOR)
        return;
    if (walk->record.cut == LOSS_STACK_MAPS_BUSY || walk->record.cut == LOSS_STACK_FILE_PENDING) {
        process_drop(visit->state, LOSS_MAPPING_UNPLACED);
        return;
    }
    bool wants_stack = visit->state->wants_stacks;
    request_count(visit, LAYER_MMAP, size, wants_stack);
    if (follows && (site->flags & SITE_FOLLOWED) &&
        operand_read(&site->size, &thread->registers, &size)) {
        call_start(thread, site, frame, false);
        block_expect(thread, LAYER_MMAP, size, size, wants_stack);
        thread->call.expects = true;
    }
}
