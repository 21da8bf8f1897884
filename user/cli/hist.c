// `hist`: which sizes are allocated.
#include "cli/commands.h"
#include "cli/run.h"

enum {
    KEY_BY = FIRST_OWN_KEY,
    KEY_FILTER,
};

static const struct argp_option own_options[] = {
    {"by", KEY_BY, "ROWS", 0,
     "power (of two; the default), or class: the allocator's size classes, with the bytes wasted",
     5},
    {"include", KEY_FILTER, "GLOB", OPTION_HIDDEN, nullptr, 0},
    {"exclude", KEY_FILTER, "GLOB", OPTION_HIDDEN, nullptr, 0},
    {},
};

static error_t parse_own(int key, char *text, struct argp_state *state)
{
    struct options *options = state->input;

    if (key == KEY_FILTER)
        argp_failure(
            state, EXIT_USAGE, 0,
            "sizes are counted apart from stacks, so --include and --exclude cannot choose among "
            "them; use `heapsnoop stacks`, with --min-size and --max-size for a range");
    if (key != KEY_BY)
        return ARGP_ERR_UNKNOWN;
    if (g_strv_contains(by_names, text))
        argp_failure(state, EXIT_USAGE, 0,
                     "--by %s is for `heapsnoop stacks`; hist takes power or class", text);
    options->session.measures.by_class = options_choose(state, "--by", text, size_row_names);
    return 0;
}

int command_hist(int argc, char **argv)
{
    g_auto(Options) options = {};
    options_parse(&options,
                  (struct argp){own_options, parse_own, .doc = "Show which sizes are allocated."},
                  OPTIONS_TRACING, argc, argv);
    options.view.subject = SUBJECT_SIZES;
    return run_report(&options);
}
