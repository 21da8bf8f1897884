#include "cli/options.h"

#include "base/clock.h"
#include "base/units.h"
#include "cli/commands.h"

#include <string.h>
#include <unistd.h>

#define DEFAULT_BUDGET_PCT 2
#define LEAST_BUDGET_PCT 0.1
#define LEAST_INTERVAL (50 * MILLISECOND)

enum {
    KEY_COMM = 0x100,
    KEY_CGROUP,
    KEY_CONTAINER,
    KEY_USER,
    KEY_FORMAT,
    KEY_BUDGET,
    KEY_EXACT,
    KEY_INJECT,
    KEY_NO_INJECT,
    KEY_MIN_SIZE,
    KEY_MAX_SIZE,
    KEY_SORT,
    KEY_GROUP,
    KEY_INCLUDE,
    KEY_EXCLUDE,
    KEY_NATIVE,
    KEY_DEBUGINFOD,
    KEY_ROWS,
    KEY_CUMULATIVE,
    KEY_WEIGHT,
};

static const char *const format_names[] = {"text", "json", "csv", "folded", "pprof", "html", NULL};
static const struct {
    const char *ending;
    enum format format;
} extensions[] = {
    {".html", FORMAT_HTML},   {".htm", FORMAT_HTML},      {".json", FORMAT_JSON},
    {".csv", FORMAT_CSV},     {".folded", FORMAT_FOLDED}, {".collapsed", FORMAT_FOLDED},
    {".pb.gz", FORMAT_PPROF}, {".pprof", FORMAT_PPROF},   {".pprof.gz", FORMAT_PPROF},
    {".prof", FORMAT_PPROF},  {".pb", FORMAT_PPROF},
};

static const struct argp_option target_options[] = {
    {.doc = "Target (children are followed; tracing with none covers every process):", .group = 1},
    {"pid", 'p', "PID[,PID]", 0, "these processes", 0},
    {"comm", KEY_COMM, "NAME", 0, "processes with this name, now or later", 0},
    {"cgroup", KEY_CGROUP, "PATH", 0, "processes in this cgroup or below it", 0},
    {"container", KEY_CONTAINER, "ID|NAME", 0, "a container, pod or systemd service", 0},
    {0},
};

static const struct argp_option help_options[] = {{NULL, 'h', NULL, OPTION_HIDDEN, NULL, 0}, {0}};

static const struct argp_option choice_options[] = {
    {"pid", 'p', "PID[,PID]", 0, "only these processes", 3},
    {"comm", KEY_COMM, "NAME", 0, "only processes with this name", 3},
    {"container", KEY_CONTAINER, "NAME", 0, "only processes in the container of this name", 3},
    {0},
};

static const struct argp_option output_options[] = {
    {.doc = "Output:", .group = 5},
    {"format", KEY_FORMAT, "FORMAT", 0, "text, json, csv, folded, pprof or html", 0},
    {"output", 'o', "FILE", 0,
     "write to FILE, in the format that its extension names; .pb.gz saves all for `heapsnoop "
     "report`",
     0},
    {0},
};

static const struct argp_option tracing_options[] = {
    {"user", KEY_USER, "NAME", 0, "run the PROGRAM after -- as this user", 1},
    {.doc = "Method and time:", .group = 2},
    {"budget", KEY_BUDGET, "PCT", 0, "slow no process by more than this (default 2%)", 0},
    {"exact", KEY_EXACT, NULL, 0, "count every call, whatever it costs", 0},
    {"inject", KEY_INJECT, NULL, 0, "put the sampler in a running target, for its live heap", 0},
    {"no-inject", KEY_NO_INJECT, NULL, 0, "keep the sampler out of the PROGRAM after --", 0},
    {"duration", 'd', "TIME", 0, "stop after this long, such as 10s or 1.5m", 0},
    {"interval", 'i', "TIME", 0, "report this often", 0},
    {"min-size", KEY_MIN_SIZE, "SIZE", 0, "only requests of at least SIZE, such as 4K", 3},
    {"max-size", KEY_MAX_SIZE, "SIZE", 0, "only requests of at most SIZE", 3},
    {0},
};

static const struct argp_option order_options[] = {
    {.doc = "Filters:", .group = 3},
    {"top", 'n', "N", 0, "only the first N processes, or for stacks and leaks N rows of each", 0},
    {"sort", KEY_SORT, "KEY", 0,
     "bytes (default), calls, rss, growth (default for leaks), live, cost, pid or name", 0},
    {"group", KEY_GROUP, "BY", 0, "process (default), comm or container", 0},
    {0},
};

static const struct argp_option filter_options[] = {
    {"include", KEY_INCLUDE, "GLOB", 0,
     "only stacks through a function, file or module that matches; may be repeated", 3},
    {"exclude", KEY_EXCLUDE, "GLOB", 0, "no stacks through one that matches; may be repeated", 3},
    {0},
};

static const struct argp_option frame_options[] = {
    {.doc = "Frames:", .group = 4},
    {"native", KEY_NATIVE, NULL, 0,
     "fold nothing: keep wrappers such as operator new, and an interpreter's C frames", 0},
    {"debuginfod", KEY_DEBUGINFOD, NULL, 0,
     "fetch missing debug files from the servers in DEBUGINFOD_URLS", 0},
    {0},
};

static const struct argp_option row_options[] = {
    {"by", KEY_ROWS, "ROWS", 0,
     "stack (default), or the line, function, file or module of the innermost frame; with "
     "--include, of the innermost that matches",
     5},
    {"cumulative", KEY_CUMULATIVE, NULL, 0,
     "with --by, count a call in every row that its stack passes through", 5},
    {0},
};

static const struct argp_option weight_options[] = {
    {"weight", KEY_WEIGHT, "FIGURE", 0,
     "weigh stacks by calls, bytes (default), blocks, live (default for leaks) or peak", 5},
    {0},
};

int options_choose(struct argp_state *state, const char *option, const char *text,
                   const char *const *names)
{
    for (int i = 0; names[i]; i++)
        if (!g_ascii_strcasecmp(text, names[i]))
            return i;
    g_autofree char *choices = g_strjoinv(", ", (char **)names);
    argp_failure(state, EXIT_USAGE, 0, "%s: '%s' is not one of: %s", option, text, choices);
    return 0;
}

int options_positive(struct argp_state *state, const char *option, const char *text)
{
    gint64 number = 0;
    if (!g_ascii_string_to_signed(text, 10, 1, G_MAXINT, &number, NULL))
        argp_failure(state, EXIT_USAGE, 0, "%s: '%s' is not a whole number above 0", option, text);
    return (int)number;
}

// Spaces too, since that is what `pidof` and `pgrep` print.
static void add_pids(struct argp_state *state, struct target *target, const char *text)
{
    g_auto(GStrv) words = g_strsplit_set(text, ", \t\n", -1);

    target->pids = target->pids ? target->pids : g_array_new(false, false, sizeof(int));
    unsigned before = target->pids->len;
    for (char **word = words; *word; word++)
        if (**word)
            g_array_append_val(target->pids, (int){options_positive(state, "--pid", *word)});
    if (target->pids->len == before)
        argp_failure(state, EXIT_USAGE, 0,
                     "--pid: no pid was given; write one like 1234 or 1234,1240");
}

static void take_arguments(struct argp_state *state, struct target *target, char *first)
{
    if (state->quoted && state->next > state->quoted) {
        target->command = &state->argv[state->next - 1];
        state->next = state->argc;
    } else if (target->pids && g_ascii_isdigit(*first)) {
        add_pids(state, target, first);
    } else {
        argp_failure(state, EXIT_USAGE, 0,
                     "what is '%s'? Write `-p PID` for a process, or `-- PROGRAM` to start one",
                     first);
    }
}

static void finish_target(struct argp_state *state, const struct target *target)
{
    if ((target->pids != NULL) + (target->command != NULL) + target_is_open(target) > 1)
        argp_failure(
            state, EXIT_USAGE, 0,
            "give one kind of target: -p, a program after --, or --comm, --cgroup and --container");
    if (state->quoted && !target->command)
        argp_failure(state, EXIT_USAGE, 0, "no program follows --; name one, or leave the -- out");
}

static const char *not_empty(struct argp_state *state, const char *option, const char *text)
{
    if (!*text)
        argp_failure(state, EXIT_USAGE, 0, "%s: the value is empty; give one", option);
    return text;
}

static error_t parse_target(int key, char *text, struct argp_state *state)
{
    struct options *options = state->input;
    struct target *target = &options->session.target;

    switch (key) {
    case 'p':
        add_pids(state, target, text);
        break;
    case KEY_COMM:
        target->comm = not_empty(state, "--comm", text);
        break;
    case KEY_CGROUP:
        target->cgroup = not_empty(state, "--cgroup", text);
        break;
    case KEY_CONTAINER:
        target->container = not_empty(state, "--container", text);
        break;
    case ARGP_KEY_ARG:
        take_arguments(state, target, text);
        break;
    case ARGP_KEY_END:
        finish_target(state, target);
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

// The arguments are then the command's own.
static error_t parse_choice(int key, char *text, struct argp_state *state)
{
    return key == ARGP_KEY_ARG || key == ARGP_KEY_END ? ARGP_ERR_UNKNOWN
                                                      : parse_target(key, text, state);
}

static error_t parse_help(int key, G_GNUC_UNUSED char *text, struct argp_state *state)
{
    if (key != 'h')
        return ARGP_ERR_UNKNOWN;
    argp_state_help(state, stdout, ARGP_HELP_STD_HELP);
    return 0;
}

static enum format format_of(const char *path)
{
    g_autofree char *lower = g_ascii_strdown(path, -1);

    for (size_t i = 0; i < G_N_ELEMENTS(extensions); i++)
        if (g_str_has_suffix(lower, extensions[i].ending))
            return extensions[i].format;
    return FORMAT_TEXT;
}

static error_t parse_output(int key, char *text, struct argp_state *state)
{
    struct options *options = state->input;

    switch (key) {
    case KEY_FORMAT:
        options->format = options_choose(state, "--format", text, format_names);
        options->has_format = true;
        break;
    case 'o':
        options->output = g_str_equal(text, "-") ? NULL : not_empty(state, "--output", text);
        if (!options->has_format)
            options->format = format_of(text);
        break;
    case ARGP_KEY_END:
        if (options->format == FORMAT_PPROF && !options->output && isatty(STDOUT_FILENO))
            argp_failure(state, EXIT_USAGE, 0,
                         "pprof is not for a terminal; give -o FILE.pb.gz, or a pipe");
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

void options_only_plain_formats(struct argp_state *state)
{
    enum format format = ((struct options *)state->input)->format;

    if (format > FORMAT_CSV)
        argp_failure(state, EXIT_USAGE, 0, "there is no %s output here; use text, json or csv",
                     format_names[format]);
}

static void finish_tracing(struct argp_state *state, struct options *options)
{
    struct session_options *session = &options->session;
    const char *problem = NULL;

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
    else if (session->injection == INJECT_ALWAYS && target_is_everything(&session->target))
        problem = "--inject changes the processes that it enters, so it needs a target; name one "
                  "with -p, --comm, --cgroup or --container";
    if (problem)
        argp_failure(state, EXIT_USAGE, 0, "%s", problem);
    if (options->is_exact)
        session->budget_pct = 0;
    session->measures.min_size = session->min_size;
    session->measures.max_size = session->max_size == UINT64_MAX ? 0 : session->max_size;
    session->measures.globs = filter_in_words(&options->filter, NULL);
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
    g_autoptr(GError) error = NULL;

    switch (key) {
    case KEY_USER:
        options->session.target.user = text;
        break;
    case KEY_BUDGET:
        options->has_budget = parse_percent(text, &options->session.budget_pct, &error);
        break;
    case KEY_EXACT:
        options->is_exact = true;
        break;
    case KEY_INJECT:
    case KEY_NO_INJECT:
        set_injection(state, &options->session.injection,
                      key == KEY_INJECT ? INJECT_ALWAYS : INJECT_NEVER);
        break;
    case 'd':
    case 'i':
        parse_duration(text, key == 'd' ? &options->duration : &options->interval, &error);
        break;
    case KEY_MIN_SIZE:
    case KEY_MAX_SIZE:
        parse_size(text,
                   key == KEY_MIN_SIZE ? &options->session.min_size : &options->session.max_size,
                   &error);
        break;
    case ARGP_KEY_END:
        finish_tracing(state, options);
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    for (const struct argp_option *option = tracing_options; error && (option->key || option->doc);
         option++)
        if (option->key == key)
            argp_failure(state, EXIT_USAGE, 0, "--%s: %s", option->name, error->message);
    return 0;
}

static error_t parse_order(int key, char *text, struct argp_state *state)
{
    struct options *options = state->input;

    switch (key) {
    case 'n':
        options->view.top = options_positive(state, "--top", text);
        break;
    case KEY_SORT:
        options->view.sort = options_choose(state, "--sort", text, sort_names);
        options->has_sort = true;
        break;
    case KEY_GROUP:
        options->group = options_choose(state, "--group", text, group_names);
        options->has_group = true;
        break;
    case KEY_WEIGHT:
        options->view.weight = options_choose(state, "--weight", text, weight_names);
        options->has_weight = true;
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

void options_reconcile_order(struct options *options)
{
    static const enum sort sorts[WEIGHT_COUNT] = {SORT_CALLS, SORT_BYTES, SORT_LIVE, SORT_LIVE,
                                                  SORT_LIVE};
    struct view *view = &options->view;

    if (options->has_weight && !options->has_sort)
        view->sort = sorts[view->weight];
    for (enum weight weight = 0; weight <= WEIGHT_LIVE; weight++)
        if (options->has_sort && !options->has_weight && view->sort == sorts[weight])
            view->weight = weight;
}

static void add_glob(struct options *options, GPtrArray **globs, const char *glob)
{
    *globs = *globs ? *globs : g_ptr_array_new();
    g_ptr_array_add(*globs, (void *)glob);
    // Only its stack can tell whether a call counts.
    options->session.measures.stacks = options->session.measures.filtered = true;
}

static error_t parse_frames(int key, char *text, struct argp_state *state)
{
    struct options *options = state->input;

    switch (key) {
    case KEY_INCLUDE:
        add_glob(options, &options->filter.include, not_empty(state, "--include", text));
        break;
    case KEY_EXCLUDE:
        add_glob(options, &options->filter.exclude, not_empty(state, "--exclude", text));
        break;
    case KEY_NATIVE:
        options->session.measures.native = true;
        break;
    case KEY_DEBUGINFOD:
        options->session.debuginfod = true;
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static error_t parse_rows(int key, char *text, struct argp_state *state)
{
    struct view *view = &((struct options *)state->input)->view;

    switch (key) {
    case KEY_ROWS:
        if (g_strv_contains(size_row_names, text))
            argp_failure(state, EXIT_USAGE, 0,
                         "--by %s is for `heapsnoop hist`; %s takes stack, line, function, "
                         "file or module",
                         text, strrchr(state->name, ' ') + 1);
        view->by = options_choose(state, "--by", text, by_names);
        break;
    case KEY_CUMULATIVE:
        view->cumulative = true;
        break;
    case ARGP_KEY_END:
        if (view->cumulative && view->by == BY_STACK)
            argp_failure(state, EXIT_USAGE, 0,
                         "--cumulative has no meaning for whole stacks; add --by line, function, "
                         "file or module");
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static error_t share_input(int key, G_GNUC_UNUSED char *text, struct argp_state *state)
{
    if (key != ARGP_KEY_INIT)
        return ARGP_ERR_UNKNOWN;
    for (int i = 0; state->root_argp->children[0].argp->children[i].argp; i++)
        state->child_inputs[i] = state->input;
    return 0;
}

void options_parse(struct options *options, struct argp own, enum option_set set, int argc,
                   char **argv)
{
    static const struct argp_option none[] = {{0}};
    bool is_saved = set == OPTIONS_SAVED, is_served = set == OPTIONS_SERVED;
    const struct {
        struct argp argp;
        bool applies;
    } parts[] = {
        {{target_options, .parser = parse_target}, !is_saved},
        {{choice_options, .parser = parse_choice}, is_saved},
        {{help_options, .parser = parse_help}, true},
        {{output_options, .parser = parse_output}, !is_served},
        {{own.options ? own.options : none, .parser = own.parser}, true},
        {{tracing_options, .parser = parse_tracing}, set >= OPTIONS_TRACING},
        {{order_options, .parser = parse_order},
         (set >= OPTIONS_TRACING && !is_served) || is_saved},
        {{filter_options, .parser = parse_frames}, set >= OPTIONS_SERVED || is_saved},
        {{frame_options, .parser = parse_frames}, set >= OPTIONS_SERVED},
        {{row_options, .parser = parse_rows}, set >= OPTIONS_ROWS},
        {{weight_options, .parser = parse_order}, set >= OPTIONS_ROWS || is_saved},
    };
    struct argp_child children[G_N_ELEMENTS(parts) + 1] = {0};

    for (size_t i = 0, count = 0; i < G_N_ELEMENTS(parts); i++)
        if (parts[i].applies)
            children[count++].argp = &parts[i].argp;
    const struct argp whole = {.parser = share_input,
                               .args_doc =
                                   set >= OPTIONS_TRACING ? "[-- PROGRAM [ARG...]]" : own.args_doc,
                               .doc = own.doc,
                               .children = children};

    *options = (struct options){
        .session = {.budget_pct = DEFAULT_BUDGET_PCT,
                    .max_size = UINT64_MAX,
                    .streams = {-1, -1, -1}},
        .view = {.is_first = true, .weight = WEIGHT_BYTES},
    };
    argp_err_exit_status = EXIT_USAGE;
    argp_parse(&whole, argc, argv, ARGP_IN_ORDER, NULL, options);
    options_reconcile_order(options);
}

void options_clear(struct options *options)
{
    g_clear_pointer(&options->session.target.pids, g_array_unref);
    filter_clear(&options->filter);
}
