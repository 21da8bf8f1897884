#include "patch/fitness.h"

#include "base/scope.h"
#include "proc/process.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define MOST_LOCKED_KB 1024
#define MAX_THREADS_SEEN 256
#define LOOKS_AT_RUNNING 100
#define LOOK_PAUSE_US 20

// The kernel resumes these as if nothing had happened.
static const long resumed_calls[] = {
    SYS_futex, SYS_wait4,  SYS_waitid,   SYS_nanosleep, SYS_clock_nanosleep, SYS_poll,
    SYS_ppoll, SYS_select, SYS_pselect6, SYS_pause,     SYS_rt_sigsuspend,   SYS_restart_syscall,
};

// These are made again, and any timeout starts afresh. A write is not here: it would come up short.
static const long repeated_calls[] = {
    SYS_read,        SYS_readv,        SYS_accept,   SYS_accept4, SYS_epoll_wait,
    SYS_epoll_pwait, SYS_epoll_pwait2, SYS_recvfrom, SYS_recvmsg, SYS_rt_sigtimedwait,
    SYS_semop,       SYS_semtimedop,   SYS_flock,    SYS_fcntl,   SYS_msgrcv,
};

enum rank {
    RANK_RESUMED,
    RANK_RUNNING,
    RANK_REPEATED,
    RANK_UNFIT,
};

// Empty if the text has no such line.
static const char *value_of(const char *text, const char *label)
{
    const char *line = strstr(text, label);
    return line ? line + strlen(label) + strspn(line + strlen(label), " \t") : "";
}

static long number_of(const char *text, const char *label)
{
    return strtol(value_of(text, label), nullptr, 10);
}

bool fitness_check(int tid, bool is_ours, GError **error)
{
    g_autofree char *status = proc_read(tid, "status");
    g_autofree char *limits = proc_read(tid, "limits");

    if (!*value_of(status, "\nSeccomp:") && !*value_of(status, "\nTracerPid:"))
        return fail(error, "it has gone");
    if (number_of(status, "\nSeccomp:"))
        return fail(error, "its seccomp filter might kill it for the system calls that load the "
                           "sampler; run it without one");
    if (!is_ours && number_of(status, "\nTracerPid:"))
        return fail(error, "another tracer (pid %ld) has it; detach that one first",
                    number_of(status, "\nTracerPid:"));
    if (!is_ours && *value_of(status, "\nState:") == 'T')
        return fail(error, "it is stopped; continue it first");
    if (g_str_has_prefix(value_of(status, "\nx86_Thread_features:"), "shstk"))
        return fail(error, "it has a shadow stack; run it without one");
    if (number_of(status, "\nVmLck:") > MOST_LOCKED_KB)
        return fail(error, "it locks its memory, and would lock the sampler's tables too; run it "
                           "without mlockall");
    if (number_of(limits, "\nMax address space"))
        return fail(error, "the sampler's tables would count against its limit on address space; "
                           "run it without `ulimit -v`");
    return true;
}

bool fitness_is_held(int pid)
{
    g_autofree char *status = proc_read(pid, "status");
    long tracer = number_of(status, "\nTracerPid:");
    return tracer && proc_process_of((int)tracer) == getpid();
}

static bool is_among(const long *calls, size_t count, long number)
{
    while (count--)
        if (calls[count] == number)
            return true;
    return false;
}

static enum rank rank_of(int tid)
{
    g_autofree char *text = proc_read(tid, "syscall");
    uint64_t arguments[4];
    char *rest;
    long number = strtol(text, &rest, 10);

    if (g_str_has_prefix(text, "running") || number < 0)
        return RANK_RUNNING;
    for (size_t i = 0; i < G_N_ELEMENTS(arguments); i++)
        arguments[i] = strtoull(rest, &rest, 16);
    uint64_t flags = number == SYS_recvfrom  ? arguments[3]
                     : number == SYS_recvmsg ? arguments[2]
                                             : 0;
    if (!*text || (flags & MSG_WAITALL))
        return RANK_UNFIT;
    if (is_among(resumed_calls, G_N_ELEMENTS(resumed_calls), number))
        return RANK_RESUMED;
    return is_among(repeated_calls, G_N_ELEMENTS(repeated_calls), number) ? RANK_REPEATED
                                                                          : RANK_UNFIT;
}

static bool has_children(int pid, int tid)
{
    g_autofree char *name = g_strdup_printf("task/%d/children", tid);
    g_autofree char *children = proc_read(pid, name);
    return *children;
}

struct candidate fitness_of_thread(int pid, int tid)
{
    struct candidate candidate = {tid, tid == pid ? EXPOSED_AS_LEADER : EXPOSED_NOT, rank_of(tid)};
    struct proc_stat stat;

    // One that is running may be about to fork, and its child may end before it has stopped.
    if (has_children(pid, tid) ||
        (candidate.rank == RANK_RUNNING && proc_stat_of(pid, &stat) && stat.has_had_children))
        candidate.exposure = EXPOSED_AS_PARENT;
    if (candidate.rank == RANK_UNFIT)
        candidate.exposure = EXPOSED_TO_HARM;
    return candidate;
}

// One that waits for a CPU shows as running too, but its kernel stack can be read.
static bool is_preempted_in_write(int tid)
{
    g_autofree char *stack = proc_read(tid, "stack");
    return strstr(stack, "sys_write") || strstr(stack, "sys_send") || strstr(stack, "_writev") ||
           strstr(stack, "sys_splice");
}

bool fitness_may_be_writing(int tid)
{
    enum rank rank = rank_of(tid);

    for (int i = 0; i < LOOKS_AT_RUNNING && rank == RANK_RUNNING; i++) {
        g_usleep(LOOK_PAUSE_US);
        rank = is_preempted_in_write(tid) ? RANK_UNFIT : rank_of(tid);
    }
    return rank == RANK_UNFIT;
}

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    return a->exposure != b->exposure ? COMPARE(a->exposure, b->exposure)
                                      : COMPARE(a->rank, b->rank);
}

GArray *fitness_rank_threads(int pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/task", pid);
    g_autoptr(GDir) threads = g_dir_open(path, 0, nullptr);
    GArray *ranked = g_array_new(false, false, sizeof(struct candidate));
    const char *name;

    for (int seen = 0; threads && seen < MAX_THREADS_SEEN && (name = g_dir_read_name(threads));
         seen++) {
        struct candidate candidate = fitness_of_thread(pid, (int)strtol(name, nullptr, 10));
        g_array_append_val(ranked, candidate);
    }
    g_array_sort(ranked, compare_candidates);
    return ranked;
}
