#include "cli/option_groups.h"

#include "base/units.h"

#define DEFAULT_BUDGET_PCT 2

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
    if (!g_ascii_string_to_signed(text, 10, 1, G_MAXINT, &number, nullptr))
        argp_failure(state, EXIT_USAGE, 0, "%s: '%s' is not a whole number above 0", option, text);
    return (int)number;
}

int64_t options_duration(struct argp_state *state, const char *option, const char *text)
{
    g_autoptr(GError) error = nullptr;
    int64_t nanoseconds = 0;

    if (!parse_duration(text, &nanoseconds, &error))
        argp_failure(state, EXIT_USAGE, 0, "%s: %s", option, error->message);
    return nanoseconds;
}

uint64_t options_size(struct argp_state *state, const char *option, const char *text)
{
    g_autoptr(GError) error = nullptr;
    uint64_t bytes = 0;

    if (!parse_size(text, &bytes, &error))
        argp_failure(state, EXIT_USAGE, 0, "%s: %s", option, error->message);
    return bytes;
}

const char *options_not_empty(struct argp_state *state, const char *option, const char *text)
{
    if (!*text)
        argp_failure(state, EXIT_USAGE, 0, "%s: the value is empty; give one", option);
    return text;
}

static error_t parse_help(int key, char *, struct argp_state *state)
{
    if (key != 'h')
        return ARGP_ERR_UNKNOWN;
    argp_state_help(state, stdout, ARGP_HELP_STD_HELP);
    return 0;
}

static error_t share_input(int key, char *, struct argp_state *state)
{
    if (key != ARGP_KEY_INIT)
        return ARGP_ERR_UNKNOWN;
    for (int i = 0; state->root_argp->children[0].argp->children[i].argp; i++)
        state->child_inputs[i] = state->input;
    return 0;
}

void options_parse(struct options *options, struct argp own, enum option_groups groups, int argc,
                   char **argv)
{
    static const struct argp_option help_options[] = {{.key = 'h', .flags = OPTION_HIDDEN}, {}};
    static const struct argp_option none[] = {{}};
    const struct argp help_group = {help_options, .parser = parse_help};
    const struct argp own_group = {own.options ? own.options : none, .parser = own.parser};
    // argp ends them from last to first, so a command's own checks see the groups below complete.
    const struct {
        const struct argp *argp;
        bool applies;
    } parts[] = {
        {&target_group, groups & WITH_TARGET},
        {&saved_target_group, groups & WITH_SAVED_TARGET},
        {&help_group, true},
        {&output_group, groups & WITH_OUTPUT},
        {&own_group, true},
        {&plain_output_group, groups & WITH_PLAIN_OUTPUT},
        {&tracing_group, groups & WITH_TRACING},
        {&order_group, groups & WITH_ORDER},
        {&filter_group, groups & WITH_FILTERS},
        {&frame_group, groups & WITH_FRAMES},
        {&row_group, groups & WITH_ROWS},
        {&weight_group, groups & WITH_WEIGHT},
    };
    struct argp_child children[G_N_ELEMENTS(parts) + 1] = {};

    for (size_t i = 0, count = 0; i < G_N_ELEMENTS(parts); i++)
        if (parts[i].applies)
            children[count++].argp = parts[i].argp;
    const struct argp whole = {.parser = share_input,
                               .args_doc =
                                   groups & WITH_TRACING ? "[-- PROGRAM [ARG...]]" : own.args_doc,
                               .doc = own.doc,
                               .children = children};

    *options = (struct options){
        .session = {.budget_pct = DEFAULT_BUDGET_PCT,
                    .max_size = UINT64_MAX,
                    .streams = {-1, -1, -1}},
        .view = {.is_first = true, .weight = WEIGHT_BYTES},
    };
    argp_err_exit_status = EXIT_USAGE;
    argp_parse(&whole, argc, argv, ARGP_IN_ORDER, nullptr, options);
    options_reconcile_order(options);
}

void options_clear(struct options *options)
{
    g_clear_pointer(&options->session.target.pids, g_array_unref);
    filter_clear(&options->filter);
}
