#include "trace/hold.h"

#include "base/clock.h"
#include "base/scope.h"

#include <linux/audit.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

// Without TRACESYSGOOD, our death would send the process a real SIGTRAP.
#define OPTIONS                                                                                    \
    (PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK)
#define SYSCALL_STOP (SIGTRAP | 0x80)
#define LOADER_WAIT_LIMIT (5 * G_TIME_SPAN_SECOND)

// A program that waits like this has finished starting. Some of these would also fail with EINTR
// under ptrace, for a signal that is otherwise ignored.
static const long waiting_calls[] = {
    SYS_poll,        SYS_ppoll,        SYS_select,         SYS_pselect6,        SYS_epoll_wait,
    SYS_epoll_pwait, SYS_epoll_pwait2, SYS_nanosleep,      SYS_clock_nanosleep, SYS_pause,
    SYS_accept,      SYS_accept4,      SYS_setsockopt,     SYS_rt_sigtimedwait, SYS_semop,
    SYS_semtimedop,  SYS_io_getevents, SYS_io_uring_enter,
};

// What a dynamic loader does before any of the program's own code runs.
static const long loader_calls[] = {
    SYS_brk,
    SYS_mmap,
    SYS_munmap,
    SYS_open,
    SYS_openat,
    SYS_access,
    SYS_faccessat,
    SYS_read,
    SYS_pread64,
    SYS_fstat,
    SYS_newfstatat,
    SYS_close,
    SYS_readlink,
    SYS_readlinkat,
    SYS_fcntl,
    SYS_getcwd,
    SYS_uname,
    SYS_arch_prctl,
    SYS_set_tid_address,
    SYS_execve,
    SYS_mprotect,
    SYS_set_robust_list,
    SYS_rseq,
    SYS_getrandom,
    SYS_statx,
};

struct held {
    unsigned calls_left;
    bool maps_code, ends_relocation; // the system call that is under way does
    bool is_loading;                 // the program's own code has not run yet
};

struct hold {
    pthread_t thread;
    int first;
    unsigned patience;
    hold_callback settle;
    void *context;
    GHashTable *held;
    bool first_has_exec;
    int exit_status;

    GMutex mutex;
    GCond changed;
    enum {
        STARTING,
        REFUSED,
        SEIZED,
        LOADED
    } stage;
};

static void reach_stage(Hold *hold, int stage)
{
    LOCK(&hold->mutex);
    hold->stage = MAX((int)hold->stage, stage);
    g_cond_broadcast(&hold->changed);
}

static bool is_among(const long *calls, size_t count, uint64_t number)
{
    while (count--)
        if ((uint64_t)calls[count] == number)
            return true;
    return false;
}

enum verdict {
    KEEP,
    LET_GO,
    LET_ALL_GO,
};

static enum verdict settle(Hold *hold, int pid, struct held *held)
{
    held->calls_left = hold->patience;
    return hold->settle(pid, HOLD_NEW_CODE, hold->context) ? KEEP : LET_GO;
}

// The program's own first calls may be just like a loader's, so this is not waited beyond.
static enum verdict after_relocation(Hold *hold, int pid)
{
    bool keeps = hold->settle(pid, HOLD_RELOCATED, hold->context);

    if (pid == hold->first)
        reach_stage(hold, LOADED);
    return keeps ? KEEP : LET_GO;
}

static enum verdict at_system_call(Hold *hold, int pid, struct held *held)
{
    struct __ptrace_syscall_info call = {};

    ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof(call), &call);
    if (call.arch != AUDIT_ARCH_X86_64)
        return LET_GO;
    if (call.op != PTRACE_SYSCALL_INFO_ENTRY && held->ends_relocation)
        return after_relocation(hold, pid);
    if (call.op != PTRACE_SYSCALL_INFO_ENTRY)
        return held->maps_code ? settle(hold, pid, held) : KEEP;

    uint64_t number = call.entry.nr;
    held->maps_code = number == SYS_mmap && (call.entry.args[2] & PROT_EXEC) &&
                      !(call.entry.args[3] & MAP_ANONYMOUS);
    held->is_loading &= is_among(loader_calls, G_N_ELEMENTS(loader_calls), number);
    // The loader makes what it has relocated read-only.
    held->ends_relocation =
        held->is_loading && number == SYS_mprotect && call.entry.args[2] == PROT_READ;
    if (pid == hold->first && hold->first_has_exec && !held->is_loading)
        reach_stage(hold, LOADED);
    // A debugger or a leak checker is about to trace one of them.
    if (number == SYS_ptrace || (number == SYS_prctl && call.entry.args[0] == PR_SET_PTRACER))
        return LET_ALL_GO;
    return !held->calls_left-- || is_among(waiting_calls, G_N_ELEMENTS(waiting_calls), number)
               ? LET_GO
               : KEEP;
}

static bool stops_job(int signal)
{
    return signal == SIGSTOP || signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;
}

static void forget(Hold *hold, int pid)
{
    g_hash_table_remove(hold->held, GINT_TO_POINTER(pid));
    if (pid == hold->first)
        reach_stage(hold, LOADED);
}

// False once all are to go.
static bool handle_stop(Hold *hold, int pid, int status)
{
    struct held *held = g_hash_table_lookup(hold->held, GINT_TO_POINTER(pid));
    int event = status >> 16, signal = WSTOPSIG(status);
    long pass_on = event || signal == SYSCALL_STOP ? 0 : signal;
    enum verdict verdict = KEEP;

    if (!held) {
        held = g_new0(struct held, 1);
        g_hash_table_insert(hold->held, GINT_TO_POINTER(pid), held);
        verdict = settle(hold, pid, held);
    } else if (event == PTRACE_EVENT_EXEC) {
        hold->first_has_exec |= pid == hold->first;
        held->is_loading = true;
        verdict = settle(hold, pid, held);
    } else if (event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK) {
        held->calls_left = hold->patience; // a shell, say: its next child matters too
    } else if (signal == SYSCALL_STOP) {
        verdict = at_system_call(hold, pid, held);
    }
    if (verdict == LET_ALL_GO)
        return false;
    if (verdict == LET_GO || stops_job(signal)) {
        ptrace(PTRACE_DETACH, pid, nullptr, pass_on);
        forget(hold, pid);
    } else {
        ptrace(PTRACE_SYSCALL, pid, nullptr, pass_on);
    }
    return true;
}

// When this thread ends, the kernel lets go of whatever it still traces.
static void *run(void *data)
{
    Hold *hold = data;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    bool holding = !ptrace(PTRACE_SEIZE, hold->first, nullptr, OPTIONS);
    reach_stage(hold, holding ? SEIZED : REFUSED);
    while (holding) {
        // It is cancelled only while it peeks, so that no signal is taken and then not passed on.
        siginfo_t peek;
        int status;
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, nullptr);
        int failed = waitid(P_ALL, 0, &peek, WEXITED | WNOWAIT | __WALL | __WNOTHREAD);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
        if (failed)
            break;
        if (waitpid(peek.si_pid, &status, WNOHANG | __WALL | __WNOTHREAD) <= 0)
            continue;
        if (WIFSTOPPED(status)) {
            holding = handle_stop(hold, peek.si_pid, status);
        } else {
            hold->exit_status = peek.si_pid == hold->first ? status : hold->exit_status;
            forget(hold, peek.si_pid);
        }
    }
    if (hold->stage != REFUSED)
        reach_stage(hold, LOADED);
    return nullptr;
}

static void wait_for_stage(Hold *hold, int stage)
{
    LOCK(&hold->mutex);
    int64_t deadline = g_get_monotonic_time() + LOADER_WAIT_LIMIT;
    while ((int)hold->stage < stage && g_cond_wait_until(&hold->changed, &hold->mutex, deadline))
        continue;
}

Hold *hold_start(int pid, unsigned patience, hold_callback settle, void *context)
{
    Hold *hold = g_new0(Hold, 1);

    *hold = (Hold){.first = pid,
                   .patience = patience,
                   .settle = settle,
                   .context = context,
                   .exit_status = -1};
    hold->held = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
    g_hash_table_insert(hold->held, GINT_TO_POINTER(pid), g_new0(struct held, 1));
    if (pthread_create(&hold->thread, nullptr, run, hold))
        g_error("cannot start a thread");
    wait_for_stage(hold, REFUSED);
    if (hold->stage != REFUSED)
        return hold;
    hold_stop(hold);
    return nullptr;
}

void hold_wait_for_loader(Hold *hold)
{
    if (hold)
        wait_for_stage(hold, LOADED);
}

int hold_stop(Hold *hold)
{
    if (!hold)
        return -1;
    pthread_cancel(hold->thread);
    pthread_join(hold->thread, nullptr);
    int status = hold->exit_status;
    g_hash_table_unref(hold->held);
    g_free(hold);
    return status;
}
