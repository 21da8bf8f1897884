// The tracer is a thread of its own, and lets go by exiting. Unlike PTRACE_DETACH, that also
// releases a thread that has yet to stop, and it is the very path that a SIGKILL takes.
#include "patch/pause.h"

#include "base/clock.h"
#include "base/scope.h"
#include "proc/process.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#define PATIENCE (5 * SECOND)
#define POLL_US 200

struct pause {
    int pid, tracer;
    GThread *thread;
    GAsyncQueue *held, *done; // each carries one message
    GError *error;
    sigset_t old_signals;
};

// WNOWAIT leaves a signal that the thread was about to take with it, to be delivered on release.
static bool is_still(int tid)
{
    siginfo_t stop = {};
    return waitid(P_PID, tid, &stop, WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL) ||
           stop.si_pid;
}

static bool seize(int pid, int tid, GError **error)
{
    struct proc_stat stat;

    if (!ptrace(PTRACE_SEIZE, tid, 0, 0)) {
        ptrace(PTRACE_INTERRUPT, tid, 0, 0);
        return true;
    }
    int reason = errno;
    return reason == ESRCH || !proc_stat_of(tid, &stat) || stat.is_zombie ||
           fail(error,
                "cannot pause process %d: %s; detach any debugger or tracer from it, grant "
                "CAP_SYS_PTRACE, or leave out --pause",
                pid, g_strerror(reason));
}

// Only a running thread can start another, so it takes a listing made after all have stopped.
static bool hold_all(int pid, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/task", pid);
    g_autoptr(GHashTable) seized = g_hash_table_new(nullptr, nullptr);
    int64_t deadline = clock_now() + PATIENCE;

    for (int quiet_rounds = 0; quiet_rounds < 2;) {
        g_autoptr(GDir) threads = g_dir_open(path, 0, nullptr);
        bool is_quiet = true;

        for (const char *name; threads && (name = g_dir_read_name(threads));) {
            int tid = (int)strtol(name, nullptr, 10);
            bool is_new = g_hash_table_add(seized, GINT_TO_POINTER(tid));
            if (is_new && !seize(pid, tid, error))
                return false;
            is_quiet &= !is_new && is_still(tid);
        }
        quiet_rounds = is_quiet ? quiet_rounds + 1 : 0;
        if (!is_quiet && clock_now() > deadline)
            return fail(error,
                        "cannot pause process %d: a thread is stuck in the kernel; leave out "
                        "--pause",
                        pid);
        g_usleep(POLL_US);
    }
    return true;
}

static void *trace(void *data)
{
    Pause *pause = data;

    pause->tracer = gettid();
    hold_all(pause->pid, &pause->error);
    g_async_queue_push(pause->held, pause);
    g_async_queue_pop(pause->done);
    return nullptr;
}

Pause *pause_begin(int pid, GError **error)
{
    g_autoptr(Pause) pause = g_new0(Pause, 1);
    sigset_t stops;

    *pause = (Pause){.pid = pid, .held = g_async_queue_new(), .done = g_async_queue_new()};
    // Ctrl-Z must wait, or the target would stay still for as long as we do.
    sigemptyset(&stops);
    sigaddset(&stops, SIGTSTP);
    sigaddset(&stops, SIGTTOU);
    pthread_sigmask(SIG_BLOCK, &stops, &pause->old_signals);
    pause->thread = g_thread_new("pause", trace, pause);
    g_async_queue_pop(pause->held);
    if (!pause->error)
        return g_steal_pointer(&pause);
    g_propagate_error(error, pause->error);
    return nullptr;
}

void pause_end(Pause *pause)
{
    if (!pause)
        return;
    g_async_queue_push(pause->done, pause);
    g_thread_join(pause->thread);
    // A join returns a moment before the kernel has released the tracees.
    for (int64_t deadline = clock_now() + PATIENCE;
         !tgkill(getpid(), pause->tracer, 0) && clock_now() < deadline;)
        g_usleep(POLL_US);
    pthread_sigmask(SIG_SETMASK, &pause->old_signals, nullptr);
    g_async_queue_unref(pause->held);
    g_async_queue_unref(pause->done);
    g_free(pause);
}
