#include "patch/frame.h"

#include "base/scope.h"
#include "include/x86.h"
#include "patch/space.h"

#include <cpuid.h>
#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#define RED_ZONE 128
#define SYSCALL_LENGTH 2
#define MOVE_TO_EAX 0xb8

// The kernel's codes for a system call that is to be made again
#define ERESTARTSYS 512
#define ERESTARTNOHAND 514
#define ERESTART_RESTARTBLOCK 516

#define RESTORES_ALL_SEGMENTS 6 // UC_SIGCONTEXT_SS | UC_STRICT_RESTORE_SS
#define KEEPS_SIGNAL_STACK 0x7f // no valid mode, so the thread's own setting is left alone

#define LEGACY_STATE 512
#define LEAST_XSAVE_STATE 576
#define MOST_VECTOR_STATE 16384
#define XSAVE_ALIGNMENT 64
#define XSAVE_LEAF 0xd
#define LEGACY_FEATURES 3

struct signal_frame {
    uint64_t return_address;
    ucontext_t context; // the kernel's is the beginning of the C library's
    char note[FRAME_NOTE_SIZE];
};

static bool is_in_system_call(const struct user_regs_struct *registers)
{
    return (long)registers->orig_rax >= 0;
}

void frame_hide_interruption(struct user_regs_struct *registers)
{
    // close() has done its work whatever it returns.
    if (is_in_system_call(registers) && (long)registers->rax == -EINTR &&
        registers->orig_rax != SYS_close)
        registers->rax = -ERESTARTNOHAND;
}

// Where each component of an XSAVE area ends. CPUID is slow in a virtual machine.
static size_t end_of_component(unsigned component)
{
    static _Atomic unsigned ends[64];
    unsigned size, offset, unused;

    if (!ends[component] &&
        __get_cpuid_count(XSAVE_LEAF, component, &size, &offset, &unused, &unused))
        ends[component] = offset + size;
    return ends[component];
}

// In the form that rt_sigreturn takes. Returns its size, or 0.
static size_t read_vector_state(int tid, uint8_t state[MOST_VECTOR_STATE])
{
    struct iovec buffer = {state, MOST_VECTOR_STATE - XSAVE_ALIGNMENT};
    struct _fpx_sw_bytes software = {};
    size_t size = LEGACY_STATE;

    if (!ptrace(PTRACE_GETREGSET, tid, NT_X86_XSTATE, &buffer)) {
        uint64_t used;
        memcpy(&used, state + LEGACY_STATE, sizeof(used));
        // The kernel takes no more than the thread has room for, which is less than ptrace gives.
        size = LEAST_XSAVE_STATE;
        for (unsigned component = 2; component < 64; component++)
            size = used >> component & 1 ? MAX(size, end_of_component(component)) : size;
        if (size > buffer.iov_len)
            return 0;
        software = (struct _fpx_sw_bytes){.magic1 = FP_XSTATE_MAGIC1,
                                          .extended_size = size + FP_XSTATE_MAGIC2_SIZE,
                                          .xstate_bv = used | LEGACY_FEATURES,
                                          .xstate_size = size};
        memcpy(state + size, &(uint32_t){FP_XSTATE_MAGIC2}, FP_XSTATE_MAGIC2_SIZE);
        size = software.extended_size;
    } else if (ptrace(PTRACE_GETFPREGS, tid, nullptr, state)) {
        return 0;
    }
    memcpy(state + LEGACY_STATE - sizeof(software), &software, sizeof(software));
    return size;
}

// A wait that has been interrupted before goes on as restart_syscall, which would fail after an
// rt_sigreturn. The call that it stands for is known only if the code names it. -1 if it does not.
static long call_to_repeat(int memory, const struct user_regs_struct *registers)
{
    struct __attribute__((packed)) {
        uint8_t opcode;
        uint32_t number;
    } load = {};
    long number = (long)registers->orig_rax;

    if (number != SYS_restart_syscall)
        return number;
    space_read(memory, registers->rip - SYSCALL_LENGTH - sizeof(load), &load, sizeof(load));
    number = load.opcode == MOVE_TO_EAX ? load.number : 0;
    return number == SYS_nanosleep || number == SYS_clock_nanosleep || number == SYS_poll ||
                   number == SYS_futex
               ? number
               : -1;
}

static bool save_registers(int memory, const struct user_regs_struct *from, greg_t *to)
{
    const uint64_t values[] = {
        [REG_R8] = from->r8,
        [REG_R9] = from->r9,
        [REG_R10] = from->r10,
        [REG_R11] = from->r11,
        [REG_R12] = from->r12,
        [REG_R13] = from->r13,
        [REG_R14] = from->r14,
        [REG_R15] = from->r15,
        [REG_RDI] = from->rdi,
        [REG_RSI] = from->rsi,
        [REG_RBP] = from->rbp,
        [REG_RBX] = from->rbx,
        [REG_RDX] = from->rdx,
        [REG_RAX] = from->rax,
        [REG_RCX] = from->rcx,
        [REG_RSP] = from->rsp,
        [REG_RIP] = from->rip,
        [REG_EFL] = from->eflags,
        [REG_CSGSFS] = from->cs | from->ss << 48,
    };
    long code = -(long)from->rax;

    memcpy(to, values, sizeof(values));
    if (is_in_system_call(from) && code >= ERESTARTSYS && code <= ERESTART_RESTARTBLOCK) {
        to[REG_RAX] = call_to_repeat(memory, from);
        to[REG_RIP] -= SYSCALL_LENGTH;
        return to[REG_RAX] >= 0;
    }
    // It may have been stopped on its way back into such a wait.
    uint16_t next = 0;
    return from->rax != SYS_restart_syscall ||
           !space_read(memory, from->rip, &next, sizeof(next)) ||
           memcmp(&next, X86_CALL_AND_RETURN, SYSCALL_LENGTH) != 0;
}

bool frame_write(int tid, int memory, const struct user_regs_struct *registers, uint64_t mask,
                 uint64_t sigreturn, uint64_t floor, struct frame_place *place)
{
    uint8_t vectors[MOST_VECTOR_STATE];
    size_t size = read_vector_state(tid, vectors);
    uint64_t vectors_at = (registers->rsp - RED_ZONE - size) & -XSAVE_ALIGNMENT;
    struct signal_frame frame = {
        .return_address = sigreturn,
        .context = {.uc_flags = RESTORES_ALL_SEGMENTS,
                    .uc_stack.ss_flags = KEEPS_SIGNAL_STACK,
                    .uc_mcontext.fpregs = GSIZE_TO_POINTER(vectors_at)},
    };

    if (!save_registers(memory, registers, frame.context.uc_mcontext.gregs))
        return false;
    memcpy(&frame.context.uc_sigmask, &mask, sizeof(mask));
    place->stack = vectors_at - sizeof(frame);
    place->note = place->stack + offsetof(struct signal_frame, note);
    return size && place->stack >= floor && place->stack < registers->rsp &&
           space_write(memory, vectors_at, vectors, size) &&
           space_write(memory, place->stack, &frame, sizeof(frame));
}
