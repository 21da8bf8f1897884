#include "cli/commands.h"
#include "cli/run.h"

static const struct argp_option own_options[] = {
    {"by", FIRST_OWN_KEY, "ROWS", 0,
     "power (of two; the default), or class: the allocator's size classes, with the bytes wasted",
     5},
    {0},
};

static error_t parse_own(int key, char *text, struct argp_state *state)
{
    struct options *options = state->input;
    if (key != FIRST_OWN_KEY)
        return ARGP_ERR_UNKNOWN;
    options->session.measures.by_class =
        options_choose(state, "--by", text, (const char *[]){"power", "class", NULL});
    return 0;
}

int command_hist(int argc, char **argv)
{
    g_auto(Options) options = {0};
    options_parse(&options,
                  (struct argp){own_options, parse_own, .doc = "Show which sizes are allocated."},
                  OPTIONS_TRACING, argc, argv);
    options.view.subject = SUBJECT_SIZES;
    return run_report(&options);
}
