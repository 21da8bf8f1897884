// The loop of `triage` with a target or --watch: when to read heaps, and when to give accounts.
#include "cli/triage.h"

#include "base/clock.h"
#include "base/nofile.h"
#include "base/scope.h"
#include "cli/run.h"
#include "cli/survey.h"
#include "trace/ration.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#define MOST_SURVEYED 4 // processes of a cgroup
#define SMALLEST_SURVEYED (1 << 20)
#define MOST_OBJECTS 10000000
#define LEAST_SHARE 0.1 // of what fills an ancestor
#define LAST_KILLS_TIME (2 * SECOND)
#define SURVEY_TIME (10 * SECOND)
#define HURRIED_SURVEY_TIME SECOND
// A dead process has no heap to read. So heaps are read ahead in a cgroup that is this full, and
// again whenever they have changed by this share, or the last reading is this old.
#define SURVEY_FROM_FILL 0.5
#define SURVEY_AFTER_CHANGE 0.02
#define SURVEY_AFTER_TIME (10 * SECOND)

struct triage {
    const struct triage_options *options;
    Recorder *recorder;
    Run *run;
    Reports *reports;
    Survey *survey;    // one that runs meanwhile, or null
    uint64_t surveyed; // its reel
    int64_t survey_start;
};

// A node that fills up says little of each of its many containers.
static double fill_of(const struct triage *triage, const Reel *reel)
{
    bool has_target = !target_is_everything(&triage->options->shared.session.target);
    return gauge_fill(reel->gauge, has_target ? 0 : LEAST_SHARE);
}

static Survey *start_survey(Reel *reel, int64_t time)
{
    int64_t anonymous = gauge_charge(reel->gauge)->of[CHARGE_ANON];
    g_autoptr(GArray) pids =
        residents_pids(reel->residents, MAX(anonymous / 20, SMALLEST_SURVEYED));

    g_array_set_size(pids, MIN(pids->len, MOST_SURVEYED));
    reel->surveyed_bytes = anonymous;
    return survey_start(pids, (struct survey_limits){time, MOST_OBJECTS});
}

static void keep_findings(Survey *survey, Reel *reel)
{
    array_each(struct finding, finding, survey_end(survey))
        if (finding->census)
            residents_add_census(reel->residents, g_steal_pointer(&finding->census));
}

static void end_survey(struct triage *triage)
{
    g_autoptr(Survey) survey = g_steal_pointer(&triage->survey);
    Reel *reel = survey ? recorder_find(triage->recorder, triage->surveyed) : nullptr;

    if (!reel)
        return;
    keep_findings(survey, reel);
    reel->next_survey = ration_next(triage->survey_start, RATION_OF_CENSUSES);
}

static void survey_ahead(struct triage *triage, Reel *reel)
{
    int64_t change = gauge_charge(reel->gauge)->of[CHARGE_ANON] - reel->surveyed_bytes;
    bool is_due =
        clock_now() > reel->next_survey + SURVEY_AFTER_TIME ||
        (double)ABS(change) > SURVEY_AFTER_CHANGE * (double)reel->surveyed_bytes + CHARGE_NOISE;

    if (triage->survey || clock_now() < reel->next_survey ||
        fill_of(triage, reel) < SURVEY_FROM_FILL || !is_due)
        return;
    residents_poll(reel->residents, false);
    triage->surveyed = reel->tenant->inode;
    triage->survey_start = clock_now();
    triage->survey = start_survey(reel, SURVEY_TIME);
}

static void add_finding(Account *account, const struct finding *finding)
{
    array_each(struct occupant, occupant, account->occupants) {
        if (occupant->pid != finding->pid)
            continue;
        if (finding->census) {
            occupant->census = finding->census;
            occupant->census_age = 0;
        } else if (!occupant->census) {
            notices_printf(occupant->notices, "census_failed",
                           "its heap was not read: %s; try `heapsnoop objects -p %d`",
                           finding->failure, finding->pid);
        }
    }
}

// Waits for it. A kill cuts a hurried one short, and Ctrl-C any other.
static Survey *take_survey(const struct triage *triage, Reel *reel, bool is_hurried)
{
    Survey *survey = start_survey(reel, is_hurried ? HURRIED_SURVEY_TIME : SURVEY_TIME);
    struct pollfd sources[] = {{survey_fd(survey), POLLIN, 0},
                               {recorder_fd(triage->recorder), POLLIN, 0}};

    if (is_hurried)
        poll(sources, G_N_ELEMENTS(sources), -1);
    else
        run_linger(triage->run, survey_fd(survey), "Reading the heaps; Ctrl-C skips that.");
    return survey;
}

// The figures are taken first, since a spike may be over by the time the heaps have been read.
static bool give_account(struct triage *triage, Reel *reel, enum occasion occasion)
{
    end_survey(triage);
    g_autoptr(Account) account = recorder_account(triage->recorder, reel, occasion);
    bool is_hurried = occasion == OCCASION_THRESHOLD;

    if (!account || (is_hurried && fill_of(triage, reel) * 100 < triage->options->threshold_pct))
        return false;
    g_autoptr(Survey) survey = take_survey(triage, reel, is_hurried);
    array_each(struct finding, finding, survey_end(survey)) {
        add_finding(account, finding);
        reel->surveyed_bytes = finding->census ? reel->surveyed_bytes : 0;
    }
    reports_write(account, triage->reports);
    keep_findings(survey, reel);
    return true;
}

static void step(struct triage *triage)
{
    double threshold = triage->options->threshold_pct / 100;

    if (triage->survey && survey_is_over(triage->survey))
        end_survey(triage);
    recorder_step(triage->recorder, reports_write, triage->reports);
    if (!triage->options->watches)
        return;
    pointers_each(Reel, reel, recorder_reels(triage->recorder)) {
        if (!reel->has_crossed_threshold && fill_of(triage, reel) >= threshold)
            reel->has_crossed_threshold = give_account(triage, reel, OCCASION_THRESHOLD);
        survey_ahead(triage, reel);
    }
}

// False once the user has had enough.
static bool wait_for_step(const struct triage *triage)
{
    Run *run = triage->run;
    struct pollfd sources[] = {{run->signals, POLLIN, 0},
                               {recorder_fd(triage->recorder), POLLIN, 0},
                               {triage->survey ? survey_fd(triage->survey) : -1, POLLIN, 0},
                               {run->outlet, 0, 0}};
    struct timespec timeout = clock_until(MIN(recorder_due(triage->recorder), run->end));
    struct signalfd_siginfo signal;

    ppoll(sources, G_N_ELEMENTS(sources), &timeout, nullptr);
    if (!sources[0].revents || read(run->signals, &signal, sizeof(signal)) != sizeof(signal))
        return !sources[3].revents && nofile_suffices(nullptr) && clock_now() < run->end;
    if (signal.ssi_signo == SIGTSTP && run->session)
        run_suspend(run);
    return signal.ssi_signo == SIGTSTP || signal.ssi_signo == SIGWINCH;
}

// Unlike a name or a path, a pid does not come back.
static bool has_target(const struct triage *triage, bool is_by_pid)
{
    pointers_each(Reel, reel, recorder_reels(triage->recorder)) {
        g_autoptr(GArray) pids = is_by_pid ? residents_pids(reel->residents, 0) : nullptr;
        if (!pids || pids->len)
            return true;
    }
    return triage->options->watches && !is_by_pid;
}

// `traced` is for the session, and must last as long.
static bool start_tracing(struct triage *triage, struct options *traced, char **directory,
                          GError **error)
{
    struct session_options *session = &traced->session;
    g_autoptr(GError) failure = nullptr;

    // Stacks are wanted for all that share a process's cgroup, but only it may be entered.
    *directory = g_strdup(recorder_only_directory(triage->recorder));
    if (session->target.pids && *directory && session->injection != INJECT_ALWAYS)
        session->target = (struct target){.cgroup = *directory};
    session->measures.touches = session->measures.stacks = true;
    session->measures.live = session->injection == INJECT_ALWAYS;
    if (!run_start(triage->run, traced, triage->options->watches ? error : &failure) && !failure)
        return false;
    triage->run->end = traced->duration ? clock_now() + traced->duration : NEVER;
    recorder_use_session(triage->recorder, triage->run->session,
                         failure && recorder_sees_kills(triage->recorder) ? failure->message
                                                                          : nullptr);
    return true;
}

bool triage_watch(struct triage_options *options, GError **error)
{
    const struct target *target = &options->shared.session.target;
    struct options traced = options->shared;
    g_autofree char *directory = nullptr;
    g_auto(Reports) reports = {};
    g_auto(Run) run = {};
    g_autoptr(Recorder) recorder = nullptr;

    if (!reports_open(&reports, &options->shared, error) ||
        !(recorder = recorder_open(target, options->watches, error)))
        return false;
    struct triage triage = {options, recorder, &run, .reports = &reports};
    if (!start_tracing(&triage, &traced, &directory, error))
        return false;
    if (target->may_be_absent && !recorder_reels(recorder)->len)
        complain("no running container or service is called '%s'; waiting for one",
                 target->container);
    for (bool goes_on = true;
         goes_on && !reports.is_cut_off && has_target(&triage, target->pids);) {
        goes_on = wait_for_step(&triage);
        step(&triage);
    }
    nofile_use_reserve();
    end_survey(&triage);
    pointers_each(Reel, reel, recorder_reels(recorder))
        if (!target_is_everything(target) && !reel->tenant->is_inner && !reports.is_cut_off)
            give_account(&triage, reel, OCCASION_END);
    int64_t deadline = clock_now() + LAST_KILLS_TIME;
    do
        recorder_step(recorder, reports_write, &reports);
    while (!recorder_due(recorder) && clock_now() < deadline);

    if (reports.failure) {
        g_propagate_error(error, g_steal_pointer(&reports.failure));
        return false;
    }
    if (!nofile_suffices(error))
        return false;
    return reports.count || options->watches ||
           fail(error, "the cgroup was removed while it was watched, with no OOM kill; --watch "
                       "follows it across restarts");
}
