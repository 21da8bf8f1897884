#include "trace/session.h"

#include "base/clock.h"
#include "base/nofile.h"
#include "kernel/features.h"
#include "proc/process.h"
#include "trace/collector.h"
#include "trace/hold.h"
#include "trace/launch.h"
#include "trace/tracker.h"

#include <sys/wait.h>

// The rest is for what cannot be metered: cold caches after a trap, and our own threads.
#define METERED_SHARE 0.8
// A held system call costs some 10 µs.
#define PATIENCE_UNDER_BUDGET 500
#define PATIENCE_WHEN_EXACT 5000
#define STACKS_BEFORE_AGEING 200000
#define STACKS_WORTH_AGEING 2000 // once they are this old:
#define STACKS_LIFE (120 * SECOND)

struct session {
    const struct session_options *options;
    struct launch launch;
    Kernel *kernel;
    NativeNames *native;
    Namer *namer;
    Ledger *ledger;
    Collector *collector;
    Tracker *tracker;
    Hold *hold;
    int64_t last_ageing;
    int command_status; // as wait() gives it, or -1
};

static bool settle_held(int pid, enum hold_reason reason, void *tracker)
{
    return tracker_settle(tracker, pid, reason);
}

static bool injects(const struct session_options *options)
{
    if (options->injection != INJECT_IF_LAUNCHED)
        return options->injection == INJECT_ALWAYS;
    return options->target.command && !options->measures.touches &&
           (options->budget_pct || options->measures.live);
}

static uint32_t most_blocks(const struct session_options *options)
{
    if (options->measures.live)
        return options->budget_pct ? BLOCKS_UNDER_BUDGET : BLOCKS_WHEN_EXACT;
    return injects(options) ? BLOCKS_OF_SAMPLERS : BLOCKS_OF_OWN_SAMPLERS;
}

static bool start_command(Session *session, GError **error)
{
    unsigned patience = session->options->budget_pct ? PATIENCE_UNDER_BUDGET : PATIENCE_WHEN_EXACT;

    session->hold = hold_start(session->launch.pid, patience, settle_held, session->tracker);
    if (!launch_release(&session->launch, error))
        return false;
    hold_wait_for_loader(session->hold);
    return true;
}

static bool start(Session *session, GError **error)
{
    const struct session_options *options = session->options;
    const struct target *target = &options->target;
    bool has_no_probes = options->measures.touches && !injects(options);
    double budget = has_no_probes ? 0 : options->budget_pct / 100 * METERED_SHARE;
    struct settings settings = {
        .min_size = options->min_size,
        .max_size = options->max_size,
        .budget_ppm = (uint32_t)(budget * 1e6),
        .most_blocks = most_blocks(options),
        .follows_blocks =
            !has_no_probes && (options->measures.live || !target_is_everything(target)),
        .watch_all = target_is_everything(target),
        .report_outsiders = target_is_open(target),
        .wants_stacks = options->measures.stacks,
        .keeps_interpreter = options->measures.native,
        .may_count_touches = options->measures.touches || options->offers_touches,
        .thins_touches = options->budget_pct > 0,
        .has_no_probes = has_no_probes,
    };

    if (!features_require(error) || !proc_own_namespace(&settings.pid_namespace, error) ||
        (target->command &&
         !launch_prepare(&session->launch, target->command, target->user, options->streams, error)))
        return false;
    Debuginfod *debuginfod = options->debuginfod ? debuginfod_open(error) : nullptr;
    if (options->debuginfod && !debuginfod)
        return false;
    session->native = native_names_new(debuginfod);
    settings.follows_returns = options->measures.live && features_returns_are_safe();
    session->kernel = kernel_open(settings, error);
    if (!session->kernel || !nofile_suffices(error))
        return false;
    session->namer = namer_new(session->native, options->measures.native);
    session->ledger = ledger_new(session->kernel, session->namer, options->measures);
    if (options->measures.live && !settings.follows_returns)
        ledger_notice(session->ledger, 0, "no_return_probes",
                      "on this kernel a return probe would kill a process under seccomp, so blocks "
                      "are followed only by the sampler; use --inject, or Linux 6.12.14 or 6.14");
    session->collector = collector_start(session->kernel, session->ledger, session->namer, error);
    if (!session->collector)
        return false;

    // In a namespace of our own, a link for all would reach processes that we cannot see to pause.
    struct tracker_options tracking = {target,
                                       session->launch.pid,
                                       budget,
                                       options->measures.stacks,
                                       settings.watch_all &&
                                           proc_namespace_is_initial(settings.pid_namespace),
                                       injects(options),
                                       options->yields};
    session->tracker =
        tracker_start(session->kernel, session->ledger, session->native, tracking, error);
    return session->tracker && session_watch_touches(session, options->measures.touches, error) &&
           (!target->command || start_command(session, error));
}

Session *session_start(const struct session_options *options, GError **error)
{
    g_autoptr(Session) session = g_new0(Session, 1);
    session->options = options;
    session->command_status = -1;
    session->last_ageing = clock_now();
    return start(session, error) ? g_steal_pointer(&session) : nullptr;
}

static void let_go(Session *session)
{
    if (session->hold)
        session->command_status = hold_stop(g_steal_pointer(&session->hold));
}

void session_stop(Session *session)
{
    if (session->kernel)
        session_watch_touches(session, false, nullptr);
    tracker_stop(session->tracker);
    let_go(session);
    collector_stop(g_steal_pointer(&session->collector));
}

void session_free(Session *session)
{
    if (!session)
        return;
    session_stop(session);
    launch_abandon(&session->launch);
    tracker_free(session->tracker);
    ledger_free(session->ledger);
    namer_free(session->namer);
    native_names_free(session->native);
    kernel_free(session->kernel);
    g_free(session);
}

// In a long run, the frames of stacks that no longer occur would pile up.
static void age_stacks(Session *session)
{
    bool are_old = clock_now() - session->last_ageing > STACKS_LIFE;

    if (namer_stack_count(session->namer) < (are_old ? STACKS_WORTH_AGEING : STACKS_BEFORE_AGEING))
        return;
    session->last_ageing = clock_now();
    namer_age_stacks(session->namer);
    kernel_forget_stacks(session->kernel);
}

Profile *session_snapshot(Session *session)
{
    if (session->collector) {
        tracker_end_periods(session->tracker);
        collector_flush(session->collector);
    }
    Profile *profile = ledger_snapshot(session->ledger, session->options->budget_pct);
    native_end_period(session->native, profile->notices);
    age_stacks(session);
    return profile;
}

Profile *session_peek(Session *session)
{
    Profile *profile = ledger_peek(session->ledger);
    profile->budget_pct = session->options->budget_pct;
    return profile;
}

int session_finished_fd(const Session *session)
{
    return tracker_finished_fd(session->tracker);
}

void session_focus(Session *session, const GArray *pids)
{
    // Or else all have stacks already, and a filter's totals are made of them.
    if (!session->options->measures.stacks)
        tracker_focus(session->tracker, pids);
}

bool session_watch_touches(Session *session, bool watches, GError **error)
{
    return kernel_watch_faults(session->kernel, watches, error);
}

void session_suspend(Session *session, bool suspended)
{
    let_go(session);
    tracker_suspend(session->tracker, suspended);
}

bool session_is_deserted(const Session *session)
{
    return tracker_is_deserted(session->tracker);
}

int session_command_status(Session *session)
{
    int status = session->command_status;
    // The kernel tells of an exit a moment before the process can be waited for.
    bool has_gone = session_is_deserted(session);

    if (!session->launch.pid ||
        (status < 0 && waitpid(session->launch.pid, &status, has_gone ? 0 : WNOHANG) <= 0))
        return -1;
    session->command_status = status;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
