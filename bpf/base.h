// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What every part of the BPF side shares.
#pragma once

#include "include/process.h"
#include "vmlinux/kernel.h"
#include "vmlinux/x86.h"

#include <linux/bpf.h>
#include <linux/errno.h>

// The unit tests run the walkers on the host, with helpers of their own.
#ifdef __bpf__
#include <bpf/bpf_helpers.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_tracing.h>
#endif

const volatile struct settings settings;

// The verifier checks a global function once, and assumes nothing of its result. Weak, so that the
// compiler assumes nothing either, and keeps the callers' checks.
#define GLOBAL __weak __noinline

#define atomic_add(place, amount) __sync_fetch_and_add(place, amount)

// These programs can be preempted by another run of themselves on the same CPU. From Linux 6.13 a
// program with a large frame gets a per-CPU stack, which the second run would overwrite, unless it
// contains a tail call. So each contains one that is never made. The flag is writable because newer
// kernels overlook a call that they can prove dead. Program arrays are typed by their first user,
// hence one each.
volatile __u32 never;

#define KEEP_TASK_STACK(ctx, program)                                                              \
    do {                                                                                           \
        if (never)                                                                                 \
            bpf_tail_call(ctx, &program##_tail, 0);                                                \
    } while (0)

#define TAIL_ARRAY(program)                                                                        \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_PROG_ARRAY);                                                     \
        __uint(max_entries, 1);                                                                    \
        __type(key, __u32);                                                                        \
        __type(value, __u32);                                                                      \
    } program##_tail SEC(".maps")

static __always_inline __u64 mix(__u64 hash, __u64 value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
    return hash ^ (hash >> 29);
}
