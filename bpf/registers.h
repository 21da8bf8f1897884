// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The user registers by DWARF number. All that is particular to x86-64 in BPF is here.
#pragma once

#include "bpf/base.h"
#include "include/site.h"
#include "include/x86.h"

#define REGISTER_SLOTS 32 // a power of two, so that a mask bounds an index

struct registers {
    __u64 value[REGISTER_SLOTS];
    __u64 pc;
    __u64 found_equal;
};

static __always_inline void registers_save(struct registers *saved, const struct pt_regs *regs)
{
    saved->value[RAX] = regs->ax;
    saved->value[RDX] = regs->dx;
    saved->value[RCX] = regs->cx;
    saved->value[RBX] = regs->bx;
    saved->value[RSI] = regs->si;
    saved->value[RDI] = regs->di;
    saved->value[RBP] = regs->bp;
    saved->value[RSP] = regs->sp;
    saved->value[R8] = regs->r8;
    saved->value[R9] = regs->r9;
    saved->value[R10] = regs->r10;
    saved->value[R11] = regs->r11;
    saved->value[R12] = regs->r12;
    saved->value[R13] = regs->r13;
    saved->value[R14] = regs->r14;
    saved->value[R15] = regs->r15;
    saved->pc = regs->ip;
    saved->found_equal = regs->flags & ZERO_FLAG;
}

// What pthread_self() gives, in glibc and in musl.
static __always_inline __u64 thread_pointer(void)
{
    return bpf_get_current_task_btf()->thread.fsbase;
}

// Whether these eight bytes end with a call through a register, or through a field.
static __always_inline bool ends_with_indirect_call(__u64 code)
{
    return (code >> 48 & 0xf8ff) == 0xd0ff || (code >> 40 & 0xf8ff) == 0x50ff ||
           (code >> 16 & 0xf8ff) == 0x90ff;
}

static __always_inline bool operand_read(const struct operand *operand,
                                         const struct registers *registers, __u64 *value)
{
    *value = registers->value[operand->base % REGISTER_SLOTS] +
             registers->value[operand->index % REGISTER_SLOTS] * operand->scale + operand->constant;
    return !operand->loaded || bpf_probe_read_user(value, sizeof(*value), (void *)*value) == 0;
}
