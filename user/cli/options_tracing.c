// How to trace, and for how long.
#include "cli/option_groups.h"

#include "base/clock.h"
#include "base/units.h"

#define LEAST_BUDGET_PCT 0.1
#define LEAST_INTERVAL (50 * MILLISECOND)

enum {
    KEY_USER = FIRST_OWN_KEY,
    KEY_BUDGET,
    KEY_EXACT,
    KEY_INJECT,
    KEY_NO_INJECT,
    KEY_MIN_SIZE,
    KEY_MAX_SIZE,
};

static const struct argp_option tracing_options[] = {
    {"user", KEY_USER, "NAME", 0, "run the PROGRAM after -- as this user", 1},
    {.doc = "Method and time:", .group = 2},
    {"budget", KEY_BUDGET, "PCT", 0, "slow no process by more than this (default 2%)", 0},
    {"exact", KEY_EXACT, nullptr, 0, "count every call, whatever it costs", 0},
    {"inject", KEY_INJECT, nullptr, 0, "put the sampler in a running target, for its live heap", 0},
    {"no-inject", KEY_NO_INJECT, nullptr, 0, "keep the sampler out of the PROGRAM after --", 0},
    {"duration", 'd', "TIME", 0, "stop after this long, such as 10s or 1.5m", 0},
    {"interval", 'i', "TIME", 0, "report this often", 0},
    {"min-size", KEY_MIN_SIZE, "SIZE", 0, "only requests of at least SIZE, such as 4K", 3},
    {"max-size", KEY_MAX_SIZE, "SIZE", 0, "only requests of at most SIZE", 3},
    {},
};

void options_check_injection(struct argp_state *state)
{
    const struct session_options *session = &((struct options *)state->input)->session;

    if (session->injection == INJECT_ALWAYS && target_is_everything(&session->target))
        argp_failure(state, EXIT_USAGE, 0,
                     "--inject changes the processes that it enters, so it needs a target; name "
                     "one with -p, --comm, --cgroup or --container");
}

static void finish_tracing(struct argp_state *state, struct options *options)
{
    struct session_options *session = &options->session;
    const char *problem = nullptr;

    if (options->is_exact && options->has_budget)
        problem = "--exact has no budget; give one or the other";
    else if (session->budget_pct < LEAST_BUDGET_PCT || session->budget_pct > 100)
        problem = "--budget: give a share from 0.1% to 100%, or --exact for no limit";
    else if (options->interval && options->interval < LEAST_INTERVAL)
        problem = "--interval: give 50ms or more";
    else if (session->min_size > session->max_size)
        problem = "--min-size is above --max-size, so nothing would be counted";
    else if (session->target.user && !session->target.command)
        problem = "--user is for a program after --; name one";
    if (problem)
        argp_failure(state, EXIT_USAGE, 0, "%s", problem);
    options_check_injection(state);
    if (options->is_exact)
        session->budget_pct = 0;
    session->measures.min_size = session->min_size;
    session->measures.max_size = session->max_size == UINT64_MAX ? 0 : session->max_size;
    session->measures.globs = filter_in_words(&options->filter, nullptr);
}

static void set_injection(struct argp_state *state, enum injection *injection, enum injection how)
{
    if (*injection != INJECT_IF_LAUNCHED && *injection != how)
        argp_failure(state, EXIT_USAGE, 0,
                     "--inject and --no-inject contradict each other; give one or the other");
    *injection = how;
}

static error_t parse_tracing(int key, char *text, struct argp_state *state)
{
    struct options *options = state->input;
    struct session_options *session = &options->session;
    g_autoptr(GError) error = nullptr;

    switch (key) {
    case KEY_USER:
        session->target.user = text;
        break;
    case KEY_BUDGET:
        if (!parse_percent(text, &session->budget_pct, &error))
            argp_failure(state, EXIT_USAGE, 0, "--budget: %s", error->message);
        options->has_budget = true;
        break;
    case KEY_EXACT:
        options->is_exact = true;
        break;
    case KEY_INJECT:
    case KEY_NO_INJECT:
        set_injection(state, &session->injection, key == KEY_INJECT ? INJECT_ALWAYS : INJECT_NEVER);
        break;
    case 'd':
        options->duration = options_duration(state, "--duration", text);
        break;
    case 'i':
        options->interval = options_duration(state, "--interval", text);
        break;
    case KEY_MIN_SIZE:
        session->min_size = options_size(state, "--min-size", text);
        break;
    case KEY_MAX_SIZE:
        session->max_size = options_size(state, "--max-size", text);
        break;
    case ARGP_KEY_END:
        finish_tracing(state, options);
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

const struct argp tracing_group = {tracing_options, .parser = parse_tracing};
