// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The x86-64 registers, in DWARF's order, and the facts of the ABI that both sides use.
#pragma once

enum reg {
    RAX,
    RDX,
    RCX,
    RBX,
    RSI,
    RDI,
    RBP,
    RSP,
    R8,
    R9,
    R10,
    R11,
    R12,
    R13,
    R14,
    R15,
    REG_NONE, // reads as zero
};

#define REG_STACK RSP
#define REG_FRAME RBP
#define REG_RESULT RAX
#define DWARF_RETURN_ADDRESS 16
#define ZERO_FLAG 0x40
#define BREAKPOINT_BYTE 0xcc

// Where a signal frame's ucontext keeps the interrupted registers.
#define SIGNAL_FP_OFFSET 120
#define SIGNAL_SP_OFFSET 160
#define SIGNAL_PC_OFFSET 168

// Code that every C library has: `syscall; ret`, and `mov $SYS_rt_sigreturn, %rax; syscall`.
#define X86_CALL_AND_RETURN "\x0f\x05\xc3"
#define X86_SIGRETURN "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05"
