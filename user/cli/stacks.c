// `stacks`: which code allocates.
#include "cli/commands.h"
#include "cli/run.h"

static const struct argp_option own_options[] = {
    {"first-touch", FIRST_OWN_KEY, nullptr, 0,
     "count the memory that page faults bring in, with no probes; for any runtime or allocator", 2},
    {},
};

static error_t parse(int key, char *, struct argp_state *state)
{
    struct session_options *session = &((struct options *)state->input)->session;

    if (key == FIRST_OWN_KEY)
        session->measures.touches = true;
    else if (key == ARGP_KEY_END && session->measures.touches &&
             (session->injection == INJECT_ALWAYS || session->min_size ||
              session->max_size < UINT64_MAX))
        argp_failure(state, EXIT_USAGE, 0,
                     "--first-touch sees pages and not requests; leave out --inject, --min-size "
                     "and --max-size");
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

int command_stacks(int argc, char **argv)
{
    g_auto(Options) options = {};
    options_parse(&options, (struct argp){own_options, parse, .doc = "Show which code allocates."},
                  OPTIONS_ROWS, argc, argv);
    options.view.subject = SUBJECT_STACKS;
    options.session.measures.stacks = true;
    return run_report(&options);
}
