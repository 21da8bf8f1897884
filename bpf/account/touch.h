// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Counts the anonymous and shared memory that page faults bring in, by stack.
#pragma once

#include "bpf/account/sample.h"

#include <linux/mman.h>

#define FAULT_SLOTS 4096
#define FAULT_NS 400 // what `make bench` finds added to each fault; it cannot be metered
// Samples may take one part in this many of the time. Each step of debt halves their rate.
#define TOUCH_PARTS 200
#define TOUCH_ALLOWANCE_NS 2000000
#define TOUCH_STEP_NS 250000
#define MOST_TOUCH_SHIFT 10

// A fault does not tell how much memory it gets, if any, and an allocation does not tell what it is
// for. So a thread's last fault waits here for the allocation that serves it.
struct fault {
    __u64 address;
    __u32 tid;
    __u32 is_write;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, FAULT_SLOTS);
    __type(key, __u32);
    __type(value, struct fault);
} faults SEC(".maps");

static __always_inline struct fault *fault_slot(__u32 tid)
{
    __u32 index = tid % FAULT_SLOTS;
    return bpf_map_lookup_elem(&faults, &index);
}

struct touch {
    __u64 address;
    __u64 size; // 0 for page cache
    __u64 is_write;
    long status;
};

static long judge_mapping(struct task_struct *task, struct vm_area_struct *vma, struct touch *touch)
{
    if (!vma->vm_file || BPF_CORE_READ(vma, vm_file, f_inode, i_sb, s_magic) == TMPFS_MAGIC)
        return 0;
    // A write to a file's private mapping makes a copy of one page.
    touch->size = touch->is_write && !(vma->vm_flags & VM_SHARED) ? PAGE_SIZE : 0;
    return 0;
}

static long find_touched(__u32 attempt, struct touch *touch)
{
    touch->status =
        bpf_find_vma(bpf_get_current_task_btf(), touch->address, judge_mapping, touch, 0);
    return touch->status != -EBUSY;
}

// How much of `size` fresh bytes is memory that the thread touches. `fault` is its last, or 0.
GLOBAL __u64 touched_bytes(__u64 fault, bool is_write, __u64 size)
{
    const struct pt_regs *regs = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
    struct touch touch = {fault, size, is_write, 0};

    // These bring memory in with no fault.
    if (regs->orig_ax == SYSCALL_MMAP)
        return regs->r10 & MAP_ANONYMOUS ? size : 0;
    if (regs->orig_ax == SYSCALL_MLOCK || regs->orig_ax == SYSCALL_MLOCK2 ||
        regs->orig_ax == SYSCALL_MADVISE)
        touch = (struct touch){.address = regs->di, .size = size};
    if (!touch.address)
        return 0;
    bpf_loop(MAPS_BUSY_TRIES, find_touched, &touch, 0);
    return !touch.status || touch.is_write ? touch.size : 0;
}

static __always_inline void touch_charge(struct process_state *state, __u64 cost, __u64 now)
{
    __u64 paid = (state->touch_paid_ns > now ? state->touch_paid_ns : now) + cost * TOUCH_PARTS;
    __u64 debt = (paid - now) / TOUCH_PARTS;
    __u64 shift = debt > TOUCH_ALLOWANCE_NS ? (debt - TOUCH_ALLOWANCE_NS) / TOUCH_STEP_NS : 0;

    if (shift > MOST_TOUCH_SHIFT)
        shift = MOST_TOUCH_SHIFT;
    else
        state->touch_paid_ns = paid;
    state->touch_shift = shift;
}

// Counts `size` bytes that stand for `weight`, under the stack that the thread has walked.
GLOBAL int touch_count(struct process_state *state, struct thread *thread, __u64 size, __u64 weight,
                       __u64 started_ns)
{
    struct counter counter;

    if (!state || !thread || !counter_open(&counter, state))
        return 0;
    const struct stack_record *record = &thread->walk.record;
    // Beside requests they stay out of the totals, which would count the same memory twice.
    if (settings.has_no_probes &&
        !count_weighted(&counter, COUNT_SIZE, LAYER_TOUCH, size, size, weight))
        process_drop(state, LOSS_COUNT_TABLE_FULL);
    if (count_entries[counter.side & 1] >= COUNT_ENTRIES_STACKS || !stack_send(record) ||
        !count_weighted(&counter, COUNT_STACK, LAYER_TOUCH, record->id, size, weight))
        process_drop(state, LOSS_STACK_TABLE_FULL);

    __u64 now = bpf_ktime_get_ns();
    if (settings.thins_touches)
        touch_charge(state, now - started_ns, now);
    counter_select(&counter, COUNT_COST, LAYER_TOUCH, state->touch_shift);
    counter_add(&counter, 1, now - started_ns + weight / size * FAULT_NS);
    counter_close(&counter);
    return 0;
}

static __always_inline void touch_sample(struct process_state *state, __u64 size, __u64 weight)
{
    __u64 started_ns = bpf_ktime_get_ns();
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread *thread = thread_current(state);

    if (!thread)
        return;
    process_check_code(state);
    registers_save(&thread->registers, (void *)bpf_task_pt_regs(task));
    walk_start(&thread->walk, state, &thread->registers);
    walk_finish(&thread->walk, state);
    if (thread->walk.record.cut == LOSS_STACK_FILE_PENDING)
        process_ask_rescan(state);
    touch_count(state, thread, size, weight, started_ns);
}
