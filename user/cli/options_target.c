// Which processes: those to watch, or those to show of a saved profile.
#include "cli/option_groups.h"

enum {
    KEY_COMM = FIRST_OWN_KEY,
    KEY_CGROUP,
    KEY_CONTAINER,
};

static const struct argp_option target_options[] = {
    {.doc = "Target (children are followed; tracing with none covers every process):", .group = 1},
    {"pid", 'p', "PID[,PID]", 0, "these processes", 0},
    {"comm", KEY_COMM, "NAME", 0, "processes with this name, now or later", 0},
    {"cgroup", KEY_CGROUP, "PATH", 0, "processes in this cgroup or below it", 0},
    {"container", KEY_CONTAINER, "ID|NAME", 0, "a container, pod or systemd service", 0},
    {},
};

static const struct argp_option saved_target_options[] = {
    {"pid", 'p', "PID[,PID]", 0, "only these processes", 3},
    {"comm", KEY_COMM, "NAME", 0, "only processes with this name", 3},
    {"container", KEY_CONTAINER, "NAME", 0, "only processes in the container of this name", 3},
    {},
};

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

// `-p $(pidof NAME)` gives further pids as arguments. But a 1 there is more likely an interval, as
// other tracers take one, and as a pid it would add every process.
static bool is_further_pid(const char *word)
{
    return g_regex_match_simple("^\\d[\\d,]*$", word, 0, 0) && !g_str_equal(word, "1");
}

static void take_arguments(struct argp_state *state, struct target *target, char *first)
{
    if (state->quoted && state->next > state->quoted) {
        target->command = &state->argv[state->next - 1];
        state->next = state->argc;
    } else if (target->pids && is_further_pid(first)) {
        add_pids(state, target, first);
    } else if (g_ascii_isdigit(*first)) {
        argp_failure(
            state, EXIT_USAGE, 0,
            "what is '%s'? Write `-p PID[,PID]` for processes, or `-d TIME` to stop after a time",
            first);
    } else {
        argp_failure(state, EXIT_USAGE, 0,
                     "what is '%s'? Write `-p PID` for a process, or `-- PROGRAM` to start one",
                     first);
    }
}

static void finish_target(struct argp_state *state, const struct target *target)
{
    if ((target->pids != nullptr) + (target->command != nullptr) + target_is_open(target) > 1)
        argp_failure(
            state, EXIT_USAGE, 0,
            "give one kind of target: -p, a program after --, or --comm, --cgroup and --container");
    if (state->quoted && !target->command)
        argp_failure(state, EXIT_USAGE, 0, "no program follows --; name one, or leave the -- out");
}

static void set_name(struct argp_state *state, const char *option, const char *text,
                     const char **name)
{
    if (*name)
        argp_failure(state, EXIT_USAGE, 0,
                     "%s takes one name; for several targets, give their pids to -p", option);
    *name = options_not_empty(state, option, text);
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
        set_name(state, "--comm", text, &target->comm);
        break;
    case KEY_CGROUP:
        set_name(state, "--cgroup", text, &target->cgroup);
        break;
    case KEY_CONTAINER:
        set_name(state, "--container", text, &target->container);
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
static error_t parse_saved_target(int key, char *text, struct argp_state *state)
{
    return key == ARGP_KEY_ARG || key == ARGP_KEY_END ? ARGP_ERR_UNKNOWN
                                                      : parse_target(key, text, state);
}

const struct argp target_group = {target_options, .parser = parse_target};
const struct argp saved_target_group = {saved_target_options, .parser = parse_saved_target};
