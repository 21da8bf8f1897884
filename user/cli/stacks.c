#include "cli/commands.h"
#include "cli/run.h"

enum {
    KEY_BY = FIRST_OWN_KEY,
    KEY_CUMULATIVE,
};

static const struct argp_option own_options[] = {
    {"by", KEY_BY, "ROWS", 0,
     "stack (default), or the line, function, file or module of the innermost frame; with "
     "--include, of the innermost that matches",
     5},
    {"cumulative", KEY_CUMULATIVE, NULL, 0,
     "with --by, count a call in every row that its stack passes through", 5},
    {0},
};

static error_t parse_own(int key, char *text, struct argp_state *state)
{
    struct view *view = &((struct options *)state->input)->view;

    switch (key) {
    case KEY_BY:
        if (g_strv_contains(size_row_names, text))
            argp_failure(state, EXIT_USAGE, 0,
                         "--by %s is for `heapsnoop hist`; stacks takes stack, line, function, "
                         "file or module",
                         text);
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

int command_stacks(int argc, char **argv)
{
    g_auto(Options) options = {0};
    options_parse(&options,
                  (struct argp){own_options, parse_own, .doc = "Show which code allocates."},
                  OPTIONS_FRAMES, argc, argv);
    options.view.subject = SUBJECT_STACKS;
    options.session.measures.stacks = true;
    return run_report(&options);
}
