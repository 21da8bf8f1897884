#include "patch/borrow.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/urgency.h"
#include "include/x86.h"
#include "patch/fitness.h"
#include "patch/frame.h"
#include "patch/space.h"
#include "proc/mappings.h"

#include <errno.h>
#include <linux/rseq.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#define SYSCALL_STOP (SIGTRAP | 0x80)
#define INTERRUPT_STOP (PTRACE_EVENT_STOP << 8 | SIGTRAP)
#define LONG_MODE_SEGMENT 0x33
#define ROUNDS 45
#define THREADS_IN_A_ROUND 16
#define ROUND_PAUSE_US 1000
#define STOP_LIMIT_SECONDS 2

struct borrowed {
    const struct borrow_request *request;
    int tid;
    enum exposure exposure; // the most that will do
    int memory;
    struct user_regs_struct own;
    struct frame_place frame;
    bool owes_stop;  // a SIGSTOP came meanwhile
    bool is_settled; // the job has run or is refused, so no other thread need be tried
    bool succeeded;
    GError *error;
};

// The code of its next stop, or 0 if it has gone. It is only peeked at, so that neither an exit
// status nor a signal is lost with us.
static int next_stop(int tid)
{
    siginfo_t info = {};

    while (waitid(P_PID, tid, &info, WEXITED | WSTOPPED | WNOWAIT | __WALL | __WNOTHREAD))
        if (errno != EINTR)
            return 0;
    return info.si_code == CLD_TRAPPED ? info.si_status : 0;
}

static bool run_until(Borrowed *thread, enum __ptrace_request how, int wanted)
{
    while (!ptrace(how, thread->tid, nullptr, 0)) {
        int stop = next_stop(thread->tid);
        if (stop == wanted || (wanted == INTERRUPT_STOP && stop >> 8 == PTRACE_EVENT_STOP))
            return true;
        // With all signals blocked, anything else is a fault, which would only come again.
        if (stop != SIGSTOP && stop >> 8 != PTRACE_EVENT_STOP)
            return false;
        thread->owes_stop |= stop == SIGSTOP;
    }
    return false;
}

// From here on, a thread that is let go makes this call and returns through the frame.
static bool aim(Borrowed *thread, long number, const uint64_t arguments[6])
{
    struct user_regs_struct registers = thread->own;

    registers.rip = thread->request->call;
    registers.rsp = thread->frame.stack;
    registers.orig_rax = -1;
    registers.rax = number;
    registers.rdi = arguments[0];
    registers.rsi = arguments[1];
    registers.rdx = arguments[2];
    registers.r10 = arguments[3];
    registers.r8 = arguments[4];
    registers.r9 = arguments[5];
    return !ptrace(PTRACE_SETREGS, thread->tid, nullptr, &registers);
}

int64_t borrowed_call(Borrowed *thread, long number, const uint64_t arguments[6])
{
    struct user_regs_struct registers;

    if (!aim(thread, number, arguments))
        return -ESRCH;
    for (int stops = 0; stops < 2; stops++) // its entry and its exit
        if (!run_until(thread, PTRACE_SYSCALL, SYSCALL_STOP))
            return -ESRCH;
    return ptrace(PTRACE_GETREGS, thread->tid, nullptr, &registers) ? -ESRCH
                                                                    : (int64_t)registers.rax;
}

uint64_t borrowed_text(Borrowed *thread, const char *text)
{
    g_assert(strlen(text) < FRAME_NOTE_SIZE);
    return space_write(thread->memory, thread->frame.note, text, strlen(text) + 1)
               ? thread->frame.note
               : 0;
}

int borrowed_tid(const Borrowed *thread)
{
    return thread->tid;
}

// The lowest address of its stack, or 0 on a goroutine's or a fibre's, whose end nobody knows. The
// C libraries put a thread's control block at the top of its stack, and a guard below.
static uint64_t stack_floor(const Borrowed *thread)
{
    const GArray *mappings = thread->request->mappings;
    const struct mapping *stack = mapping_at(mappings, thread->own.rsp);
    const struct mapping *guard = stack ? mapping_at(mappings, stack->start - 1) : nullptr;
    bool is_threads = guard && !guard->is_writable && thread->own.fs_base > thread->own.rsp &&
                      thread->own.fs_base < stack->end && thread->tid != thread->request->pid;

    return stack && (is_threads || g_str_equal(stack->name, "[stack]")) ? stack->start : 0;
}

// The kernel restarts an interrupted restartable sequence only if it finds the thread inside it.
static bool is_in_sequence(const Borrowed *thread)
{
    struct __ptrace_rseq_configuration area = {};
    struct rseq_cs sequence;

    ptrace(PTRACE_GET_RSEQ_CONFIGURATION, thread->tid, sizeof(area), &area);
    uint64_t address =
        area.rseq_abi_pointer
            ? space_word(thread->memory, area.rseq_abi_pointer + offsetof(struct rseq, rseq_cs))
            : 0;
    return address && space_read(thread->memory, address, &sequence, sizeof(sequence)) &&
           thread->own.rip - sequence.start_ip < sequence.post_commit_offset;
}

static bool has_code(const Borrowed *thread, uint64_t address, const char *code, size_t size)
{
    char found[16];
    return space_read(thread->memory, address, found, size) && !memcmp(found, code, size);
}

static bool is_fit(Borrowed *thread)
{
    const struct borrow_request *request = thread->request;

    // Again, since a filter may have come before it stopped.
    if (!fitness_check(thread->tid, true, &thread->error))
        return false;
    return (has_code(thread, request->call, X86_CALL_AND_RETURN, sizeof(X86_CALL_AND_RETURN) - 1) &&
            has_code(thread, request->sigreturn, X86_SIGRETURN, sizeof(X86_SIGRETURN) - 1)) ||
           fail(&thread->error, "its C library's code is not as in the file");
}

// Each step leaves a state from which the thread recovers by itself.
static void work(Borrowed *thread)
{
    const struct borrow_request *request = thread->request;
    uint64_t mask, all = ~0ULL, floor = stack_floor(thread);
    int tid = thread->tid;

    if (!floor || thread->own.cs != LONG_MODE_SEGMENT || is_in_sequence(thread) ||
        ptrace(PTRACE_GETSIGMASK, tid, sizeof(mask), &mask))
        return;
    thread->is_settled = !is_fit(thread);
    if (thread->is_settled || !frame_write(tid, thread->memory, &thread->own, mask,
                                           request->sigreturn, floor, &thread->frame))
        return;
    thread->is_settled = true;
    aim(thread, -1, (const uint64_t[6]){});
    ptrace(PTRACE_SETSIGMASK, tid, sizeof(all), &all);
    thread->succeeded = request->job(thread, request->context, &thread->error);
    // Back to where the kernel decides whether its own system call is to be made again.
    if (!request->is_held && !ptrace(PTRACE_INTERRUPT, tid, nullptr, 0))
        run_until(thread, PTRACE_CONT, INTERRUPT_STOP);
    ptrace(PTRACE_SETSIGMASK, tid, sizeof(mask), &mask);
    ptrace(PTRACE_SETREGS, tid, nullptr, &thread->own);
    if (thread->owes_stop)
        kill(request->pid, SIGSTOP);
}

// When this thread ends the kernel lets go, and passes on any signal that the other stopped for.
static void *seize_and_work(void *data)
{
    Borrowed *thread = data;
    int tid = thread->tid;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    urgency_begin();
    // Again, now that nothing can come between the look and the stop. Its memory reads only while
    // it lives, and so while its pid is still its own.
    if (!space_read(thread->memory, thread->request->call, &(char){}, 1) ||
        fitness_may_be_writing(tid) ||
        fitness_of_thread(thread->request->pid, tid).exposure > thread->exposure ||
        ptrace(PTRACE_SEIZE, tid, nullptr, PTRACE_O_TRACESYSGOOD) ||
        ptrace(PTRACE_INTERRUPT, tid, nullptr, 0))
        return nullptr;
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, nullptr);
    int stop = next_stop(tid);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    if (!stop || ptrace(PTRACE_GETREGS, tid, nullptr, &thread->own))
        return nullptr;
    frame_hide_interruption(&thread->own);
    ptrace(PTRACE_SETREGS, tid, nullptr, &thread->own);
    if (stop == INTERRUPT_STOP)
        work(thread);
    ptrace(PTRACE_DETACH, tid, nullptr, stop >> 8 ? 0 : stop);
    return nullptr;
}

static void try_thread(Borrowed *thread, int tid)
{
    struct timespec deadline;
    pthread_t tracer;

    thread->tid = tid;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += STOP_LIMIT_SECONDS;
    if (pthread_create(&tracer, nullptr, seize_and_work, thread) ||
        !pthread_timedjoin_np(tracer, nullptr, &deadline))
        return;
    pthread_cancel(tracer);
    pthread_join(tracer, nullptr);
    thread->is_settled = true;
}

static void try_threads(Borrowed *thread)
{
    int pid = thread->request->pid;

    for (int round = 0; round < ROUNDS && fitness_check(pid, false, &thread->error); round++) {
        g_autoptr(GArray) candidates = fitness_rank_threads(pid);
        const struct candidate *all = (void *)candidates->data;
        // A thread that is alone can disturb no other. Else the more exposed are a last resort.
        thread->exposure =
            candidates->len == 1 ? EXPOSED_AS_PARENT : round * EXPOSED_TO_HARM / ROUNDS;
        for (unsigned i = 0; i < MIN(candidates->len, THREADS_IN_A_ROUND) && !thread->is_settled;
             i++)
            if (all[i].exposure <= thread->exposure)
                try_thread(thread, all[i].tid);
        if (thread->is_settled)
            return;
        g_usleep(ROUND_PAUSE_US);
    }
}

bool borrow(const struct borrow_request *request, GError **error)
{
    auto_fd memory = space_open(request->pid);
    Borrowed thread = {.request = request, .tid = request->pid, .memory = memory};

    if (!request->is_held)
        try_threads(&thread);
    else if (!ptrace(PTRACE_GETREGS, thread.tid, nullptr, &thread.own))
        work(&thread);
    if (thread.error)
        g_propagate_error(error, thread.error);
    else if (!thread.succeeded)
        return fail(error, "none of its threads could be stopped at a safe place; try again");
    return thread.succeeded;
}
