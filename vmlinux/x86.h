// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The saved user registers. Their layout is part of the ptrace ABI, so it needs no relocation.
#pragma once

struct pt_regs {
    unsigned long r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
    unsigned long orig_ax, ip, cs, flags, sp, ss;
};

#define FAULT_WRITE 2 // in the error code
#define SYSCALL_MMAP 9
#define SYSCALL_MADVISE 28
#define SYSCALL_MLOCK 149
#define SYSCALL_MLOCK2 325
