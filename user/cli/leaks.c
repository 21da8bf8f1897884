// `leaks`: which code's blocks stay, and the gate of --fail-over.
#include "cli/commands.h"
#include "cli/holders.h"
#include "cli/run.h"

#include "base/scope.h"
#include "proc/cgroup.h"
#include "profile/gate.h"
#include "profile/outlook.h"

enum {
    KEY_OLDER = FIRST_OWN_KEY,
    KEY_FAIL_OVER,
};

struct leaks {
    const struct options *options;
    struct cgroups *cgroups;
    Run *run;
    Gate *gate;           // or null
    Survey *first_census; // or null
};

static const struct argp_option own_options[] = {
    {"older", KEY_OLDER, "TIME", 0, "count as live only blocks at least this old, such as 30s", 3},
    {"fail-over", KEY_FAIL_OVER, "SIZE", 0,
     "exit with 3 if more than SIZE is live at the end, and with 1 if that is in doubt", 5},
    {},
};

static error_t parse_own(int key, char *text, struct argp_state *state)
{
    struct options *options = state->input;
    struct measures *measures = &options->session.measures;

    switch (key) {
    case ARGP_KEY_INIT:
        options->view.sort = SORT_GROWTH;
        options->view.weight = WEIGHT_LIVE;
        break;
    case KEY_OLDER:
        measures->older_ns = options_duration(state, "--older", text);
        break;
    case KEY_FAIL_OVER:
        options->fail_over = options_size(state, "--fail-over", text);
        options->has_fail_over = true;
        break;
    case ARGP_KEY_END:
        if (options->duration && measures->older_ns >= options->duration)
            argp_failure(state, EXIT_USAGE, 0,
                         "--older: only blocks from this run are seen, and none can get that old; "
                         "give a longer --duration");
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static void begin(Run *run, void *context)
{
    struct leaks *leaks = context;
    leaks->cgroups = cgroups_open("");
    leaks->run = run;
    leaks->first_census = holders_begin(run);
}

// The ledger's reading can be seconds old, which matters when the limit is seconds away.
static void refresh_limit(const struct cgroups *cgroups, struct about *about)
{
    struct cgroup_memory memory = cgroup_memory_of(cgroups, about->pid);

    if (memory.limit)
        about_set_limit(about, memory.limit, memory.room);
}

static void complete(Profile *period, bool is_last, void *context)
{
    struct leaks *leaks = context;

    pointers_each(struct process, process, period->processes)
        if (!process->about.ended)
            refresh_limit(leaks->cgroups, &process->about);
    if (is_last && leaks->first_census)
        holders_finish(leaks->run, leaks->first_census, period);
    profile_judge(period);
    if (leaks->gate)
        gate_add(leaks->gate, period);
}

static int conclude(void *context, GError **error)
{
    static const int statuses[] = {
        [GATE_PASSED] = EXIT_DONE, [GATE_EXCEEDED] = EXIT_OVER, [GATE_IN_DOUBT] = EXIT_FAILED};
    const struct leaks *leaks = context;

    return leaks->gate ? statuses[gate_decide(leaks->gate, leaks->options->fail_over, error)]
                       : EXIT_DONE;
}

int command_leaks(int argc, char **argv)
{
    g_auto(Options) options = {};
    options_parse(
        &options,
        (struct argp){own_options, parse_own,
                      .doc = "Show which code's blocks stay, and whether they keep growing."},
        OPTIONS_ROWS, argc, argv);
    options.view.subject = SUBJECT_STACKS;
    options.session.measures.stacks = options.session.measures.live = true;

    g_autoptr(Gate) gate = options.has_fail_over ? gate_new() : nullptr;
    struct leaks leaks = {&options, .gate = gate};
    int status =
        run_report_with(&options, &(struct report_steps){begin, complete, conclude, &leaks});
    survey_free(leaks.first_census);
    g_clear_pointer(&leaks.cgroups, cgroups_free);
    return status;
}
