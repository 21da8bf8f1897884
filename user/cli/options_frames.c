// Which stacks count, and how their frames are named.
#include "cli/option_groups.h"

enum {
    KEY_INCLUDE = FIRST_OWN_KEY,
    KEY_EXCLUDE,
    KEY_NATIVE,
    KEY_DEBUGINFOD,
};

static const struct argp_option filter_options[] = {
    {"include", KEY_INCLUDE, "GLOB", 0,
     "only stacks through a function, file or module that matches; may be repeated", 3},
    {"exclude", KEY_EXCLUDE, "GLOB", 0, "no stacks through one that matches; may be repeated", 3},
    {},
};

static const struct argp_option frame_options[] = {
    {.doc = "Frames:", .group = 4},
    {"native", KEY_NATIVE, nullptr, 0,
     "fold nothing: keep wrappers such as operator new, and an interpreter's C frames", 0},
    {"debuginfod", KEY_DEBUGINFOD, nullptr, 0,
     "fetch missing debug files from the servers in DEBUGINFOD_URLS", 0},
    {},
};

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
        add_glob(options, &options->filter.include, options_not_empty(state, "--include", text));
        break;
    case KEY_EXCLUDE:
        add_glob(options, &options->filter.exclude, options_not_empty(state, "--exclude", text));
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

const struct argp filter_group = {filter_options, .parser = parse_frames};
const struct argp frame_group = {frame_options, .parser = parse_frames};
