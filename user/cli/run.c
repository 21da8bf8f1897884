#include "cli/run.h"

#include "base/clock.h"
#include "base/nofile.h"
#include "base/scope.h"
#include "base/signals.h"
#include "cli/commands.h"
#include "profile/sift.h"
#include "view/words.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#define MOST_EARLY_NOTICES 5
#define SILENT_WAIT_MS 1000

// Blocked before there are threads, so that all inherit the mask.
static int take_signals(void)
{
    // These would kill or stop us with breakpoints armed.
    static const int unwanted[] = {SIGPIPE, SIGTTIN, SIGTTOU};
    sigset_t set = signals_that_end();

    sigaddset(&set, SIGTSTP);
    sigaddset(&set, SIGWINCH);
    int signals = signalfd(-1, &set, SFD_CLOEXEC);
    for (size_t i = 0; i < G_N_ELEMENTS(unwanted); i++)
        sigaddset(&set, unwanted[i]);
    sigprocmask(SIG_BLOCK, &set, nullptr);
    signal(SIGCHLD, SIG_DFL);
    return signals;
}

static void announce(const Run *run)
{
    const struct options *options = run->options;
    g_autoptr(Profile) profile = session_peek(run->session);
    g_autofree char *method = words_method(profile);
    g_autoptr(GString) line = g_string_new("Tracing ");
    int notices = 0;

    if (profile->processes->len == 1) {
        const struct process *process = profile->processes->pdata[0];
        g_string_append_printf(line, "%s (pid %d)", process->about.comm, process->about.pid);
    } else {
        g_string_append_printf(line, "%u processes", profile->processes->len);
    }
    g_string_append_printf(line, ", %s", method);
    if (options->duration)
        g_string_append_printf(line, ", for %g s", (double)options->duration / SECOND);
    fprintf(stderr, "%s; Ctrl-C ends it.\n", line->str);

    // Nobody should wait for a report that is bound to be empty.
    pointers_each(struct process, process, profile->processes)
        array_each(struct notice, notice, process->notices)
            if (!target_is_everything(&options->session.target) && notices++ < MOST_EARLY_NOTICES)
                complain("%s (pid %d): %s", process->about.comm, process->about.pid,
                         notice->message);
}

bool run_start(Run *run, const struct options *options, GError **error)
{
    *run = (Run){.options = options,
                 .signals = take_signals(),
                 .bell = -1,
                 .taken = eventfd(0, EFD_CLOEXEC),
                 .outlet = options->output ? -1 : STDOUT_FILENO};
    run->session = session_start(&options->session, error);
    if (!run->session)
        return false;
    run->next_tick = options->interval ? clock_now() + options->interval : NEVER;
    run->end = options->duration ? clock_now() + options->duration : NEVER;
    announce(run);
    return true;
}

static void await_taker(Run *run)
{
    if (!run->taker)
        return;
    run->snapshot = g_thread_join(g_steal_pointer(&run->taker));
    eventfd_read(run->taken, &(eventfd_t){});
}

void run_clear(Run *run)
{
    profile_free(run_collect(run));
    session_free(g_steal_pointer(&run->session));
}

static enum happening stop(Run *run)
{
    await_taker(run);
    session_stop(run->session);
    return RUN_OVER;
}

enum happening run_wait(Run *run, int input)
{
    struct pollfd sources[] = {
        {run->signals, POLLIN, 0}, {session_finished_fd(run->session), POLLIN, 0},
        {input, POLLIN, 0},        {run->bell, POLLIN, 0},
        {run->outlet, 0, 0},       {run->taker ? run->taken : -1, POLLIN, 0}};
    // The last interval ends with the run, not a moment before it.
    bool ticks = !run->taker && run->next_tick < run->end - run->options->interval / 10;
    int64_t due = ticks ? run->next_tick : run->end;
    struct timespec timeout =
        clock_until(run->longest_wait ? MIN(due, clock_now() + run->longest_wait) : due);
    struct signalfd_siginfo signal;

    while (ppoll(sources, G_N_ELEMENTS(sources), &timeout, nullptr) < 0)
        continue;
    if (sources[0].revents && read(run->signals, &signal, sizeof(signal)) == sizeof(signal)) {
        if (signal.ssi_signo == SIGWINCH || signal.ssi_signo == SIGTSTP)
            return signal.ssi_signo == SIGWINCH ? RUN_RESIZED : RUN_SUSPEND;
        run->was_interrupted = true;
        return stop(run);
    }
    if (sources[1].revents || (sources[2].revents & ~POLLIN) || sources[4].revents ||
        clock_now() >= run->end)
        return stop(run);
    if (sources[5].revents)
        return RUN_SNAPSHOT;
    if (!ticks || clock_now() < run->next_tick)
        return RUN_INPUT;
    run->next_tick =
        MAX(run->next_tick, clock_now() - run->options->interval / 2) + run->options->interval;
    return RUN_TICK;
}

void run_suspend(Run *run)
{
    session_suspend(run->session, true);
    raise(SIGSTOP);
    session_suspend(run->session, false);
}

void run_linger(Run *run, int fd, const char *reason)
{
    struct pollfd sources[] = {{fd, POLLIN, 0}, {run->signals, POLLIN, 0}};
    struct signalfd_siginfo signal;

    for (int timeout = SILENT_WAIT_MS; !sources[0].revents;) {
        if (!poll(sources, G_N_ELEMENTS(sources), timeout)) {
            fprintf(stderr, "%s\n", reason);
            timeout = -1;
        }
        if (sources[1].revents && read(run->signals, &signal, sizeof(signal)) == sizeof(signal) &&
            signal.ssi_signo != SIGWINCH && signal.ssi_signo != SIGTSTP)
            return;
    }
}

Profile *run_snapshot(Run *run)
{
    Profile *profile = session_snapshot(run->session);

    // top does not show offsets, so they must not part its rows.
    profile_sift(profile, &run->options->filter, run->options->view.subject == SUBJECT_STACKS);
    pointers_each(struct process, process, profile->processes) {
        run->has_measured |= process_is_measured(process);
        run->has_kept |= process->total.calls.value > 0 || g_hash_table_size(process->stacks);
        run->has_left_out |= process->left_out.calls.value > 0;
    }
    if (run->has_left_out && !run->has_kept)
        notices_add(profile->notices, "no_match", FILTER_NO_MATCH);
    if (!profile->processes->len && !run->has_measured)
        notices_add(profile->notices, "no_process",
                    "no process has matched the target; `heapsnoop top` lists them");
    return profile;
}

static void *take_snapshot(void *data)
{
    Run *run = data;
    Profile *profile = run_snapshot(run);

    eventfd_write(run->taken, 1);
    return profile;
}

void run_snapshot_aside(Run *run)
{
    run->taker = g_thread_new("snapshot", take_snapshot, run);
}

Profile *run_collect(Run *run)
{
    await_taker(run);
    return g_steal_pointer(&run->snapshot);
}

int run_exit_status(Run *run)
{
    g_autoptr(GError) error = nullptr;

    stop(run);
    if (!nofile_suffices(&error)) {
        complain("the run was cut short, since %s", error->message);
        return EXIT_FAILED;
    }
    // CSV has its notices on its lines, and then there are none.
    if (run->has_left_out && !run->has_kept && run->options->format == FORMAT_CSV)
        complain(FILTER_NO_MATCH);
    int status = session_command_status(run->session);
    // Ctrl-C at a terminal reaches the command too, which is no failure of its own.
    return status < 0 || (run->was_interrupted && status == 128 + SIGINT) ? EXIT_DONE : status;
}
