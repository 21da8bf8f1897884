#include "cli/triage.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/signals.h"
#include "base/units.h"
#include "cli/commands.h"
#include "view/triage.h"

#define RANKING_TIME (500 * MILLISECOND)
#define ACCOUNT_TIME (2 * SECOND)
#define DEFAULT_THRESHOLD_PCT 90

enum {
    KEY_WATCH = FIRST_OWN_KEY,
    KEY_THRESHOLD,
    KEY_INJECT,
};

static const struct argp_option own_options[] = {
    {.doc = "Method and time:", .group = 2},
    {"watch", KEY_WATCH, nullptr, 0,
     "keep watching, across restarts, and give an account of each OOM kill; -o may name a folder "
     "for them",
     0},
    {"threshold", KEY_THRESHOLD, "PCT", 0,
     "with --watch, also give an account when the cgroup is first this full, page cache aside "
     "(default 90%)",
     0},
    {"inject", KEY_INJECT, nullptr, 0, "put the sampler in the target, for its live heap", 0},
    {"duration", 'd', "TIME", 0,
     "watch for this long (default 0.5s with no target, 2s with one, and for ever with --watch)",
     0},
    {"top", 'n', "N", 0, "only the first N rows of each list", 5},
    {},
};

static void finish(struct argp_state *state, struct triage_options *options)
{
    const struct session_options *session = &options->shared.session;
    const char *problem = nullptr;

    if (session->target.command)
        problem = "triage accounts for a cgroup that exists; name it with --container, --cgroup, "
                  "-p or --comm, or run the program under `heapsnoop leaks`";
    else if (options->threshold_pct && !options->watches)
        problem = "--threshold is for a recording; add --watch";
    if (problem)
        argp_failure(state, EXIT_USAGE, 0, "%s", problem);
    options_check_injection(state);
    if (options->watches && !options->threshold_pct)
        options->threshold_pct = DEFAULT_THRESHOLD_PCT;
}

static error_t parse_own(int key, char *text, struct argp_state *state)
{
    struct triage_options *options = state->input;

    switch (key) {
    case KEY_WATCH:
        options->watches = true;
        break;
    case KEY_THRESHOLD:
        if (!parse_percent(text, &options->threshold_pct, nullptr) || options->threshold_pct < 1 ||
            options->threshold_pct > 100)
            argp_failure(state, EXIT_USAGE, 0,
                         "--threshold: '%s' is not a share of the limit; give one from 1%% to "
                         "100%%, such as 90%%",
                         text);
        break;
    case KEY_INJECT:
        options->shared.session.injection = INJECT_ALWAYS;
        break;
    case 'd':
        options->shared.duration = options_duration(state, "--duration", text);
        break;
    case 'n':
        options->shared.view.top = options_positive(state, "--top", text);
        break;
    case ARGP_KEY_END:
        finish(state, options);
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static void sleep_until(int64_t deadline)
{
    sigset_t stops = signals_that_end();

    sigprocmask(SIG_BLOCK, &stops, nullptr);
    for (struct timespec timeout; clock_now() < deadline;) {
        timeout = clock_until(deadline);
        if (sigtimedwait(&stops, nullptr, &timeout) > 0)
            break;
    }
}

static bool rank(const struct options *options, GError **error)
{
    static void (*const writers[])(FILE *, const struct ranking *, struct triage_view) = {
        [FORMAT_TEXT] = view_ranking_text,
        [FORMAT_JSON] = view_ranking_json,
        [FORMAT_CSV] = view_ranking_csv,
    };
    g_auto(Output) output = {};
    g_autoptr(Tenancy) tenancy = nullptr;

    if (!output_open(&output, options->output, error) ||
        !(tenancy = tenancy_open(&options->session.target, error)))
        return false;
    g_autoptr(GPtrArray) tenants = tenancy_list(tenancy, nullptr);
    g_autoptr(GPtrArray) gauges = g_ptr_array_new_with_free_func((GDestroyNotify)gauge_free);
    g_autoptr(GArray) standings = g_array_new(false, false, sizeof(struct standing));
    int64_t start = clock_now();

    pointers_each(struct tenant, tenant, tenants) {
        g_ptr_array_add(gauges, gauge_new(tenant));
        gauge_read(gauges->pdata[gauges->len - 1]);
    }
    sleep_until(start + (options->duration ?: RANKING_TIME));
    struct ranking ranking = {standings, (double)(clock_now() - start) / SECOND, g_get_real_time()};
    pointers_each(Gauge, gauge, gauges) {
        if (!gauge_read(gauge))
            continue;
        struct standing standing = gauge_standing(gauge);
        g_array_append_val(standings, standing);
    }
    g_array_sort(standings, standing_order);
    writers[options->format](output_stream(&output), &ranking,
                             (struct triage_view){options->view.top, true});
    return output_flush(&output, error);
}

int command_triage(int argc, char **argv)
{
    struct triage_options options = {};
    g_autoptr(GError) error = nullptr;

    options_parse(&options.shared,
                  (struct argp){own_options, parse_own,
                                .doc = "Show what fills a container, and what filled it when it "
                                       "was killed. With no target, rank all containers and "
                                       "services by how soon they reach their limits."},
                  WITH_TARGET | WITH_PLAIN_OUTPUT, argc, argv);
    struct target *target = &options.shared.session.target;
    // One that keeps being killed spends most of its time between restarts.
    target->may_be_absent = options.watches && target->container && !target->cgroup;
    bool ranks = !options.watches && target_is_everything(target);
    if (!ranks && !options.watches && !options.shared.duration)
        options.shared.duration = ACCOUNT_TIME;
    bool is_done = ranks ? rank(&options.shared, &error) : triage_watch(&options, &error);
    if (error)
        complain("%s", error->message);
    options_clear(&options.shared);
    return is_done ? EXIT_DONE : EXIT_FAILED;
}
