// Where results go, and in which format.
#include "cli/option_groups.h"

#include <unistd.h>

enum {
    KEY_FORMAT = FIRST_OWN_KEY,
};

static const char *const format_names[] = {"text",  "json", "csv",  "folded",
                                           "pprof", "html", nullptr};
static const char *const plain_format_names[] = {"text", "json", "csv", nullptr};
static const struct {
    const char *ending;
    enum format format;
} extensions[] = {
    {".html", FORMAT_HTML},   {".htm", FORMAT_HTML},      {".json", FORMAT_JSON},
    {".csv", FORMAT_CSV},     {".folded", FORMAT_FOLDED}, {".collapsed", FORMAT_FOLDED},
    {".pb.gz", FORMAT_PPROF}, {".pprof", FORMAT_PPROF},   {".pprof.gz", FORMAT_PPROF},
    {".prof", FORMAT_PPROF},  {".pb", FORMAT_PPROF},      {".jsonl", FORMAT_JSON},
    {".ndjson", FORMAT_JSON},
};
// Text under one of these names would be found out only after the run.
static const char *const foreign_extensions[] = {".svg", ".png", ".pdf",  ".gz",  ".xz",  ".zst",
                                                 ".zip", ".xml", ".yaml", ".yml", ".tsv", ".xlsx"};

static const struct argp_option output_options[] = {
    {.doc = "Output:", .group = 5},
    {"format", KEY_FORMAT, "FORMAT", 0, "text, json, csv, folded, pprof or html", 0},
    {"output", 'o', "FILE", 0,
     "write to FILE, in the format that its extension names; .pb.gz saves all for `heapsnoop "
     "report`",
     0},
    {},
};

static const struct argp_option plain_output_options[] = {
    {.doc = "Output:", .group = 5},
    {"format", KEY_FORMAT, "FORMAT", 0, "text, json or csv", 0},
    {"output", 'o', "FILE", 0, "write to FILE, in the format that its extension names", 0},
    {},
};

static enum format format_of(const char *path)
{
    g_autofree char *lower = g_ascii_strdown(path, -1);

    for (size_t i = 0; i < G_N_ELEMENTS(extensions); i++)
        if (g_str_has_suffix(lower, extensions[i].ending))
            return extensions[i].format;
    return FORMAT_TEXT;
}

static const char *take_path(struct argp_state *state, const char *text)
{
    if (g_str_equal(text, "-"))
        return nullptr;
    if (g_strv_contains(format_names, text))
        argp_failure(state, EXIT_USAGE, 0,
                     "-o names a file; write `--format %s` for the format, or `-o ./%s`", text,
                     text);
    if (*text == '-')
        argp_failure(state, EXIT_USAGE, 0,
                     "-o needs a file, and '%s' looks like an option; name one, or write `-o ./%s`",
                     text, text);
    return options_not_empty(state, "--output", text);
}

static void check_extension(struct argp_state *state, const char *path)
{
    g_autofree char *lower = g_ascii_strdown(path, -1);

    for (size_t i = 0; i < G_N_ELEMENTS(foreign_extensions); i++)
        if (g_str_has_suffix(lower, foreign_extensions[i]))
            argp_failure(state, EXIT_USAGE, 0,
                         "there is no format that '%s' names; end it in .txt, .json or .csv, in "
                         ".html for a flame graph, or in .pb.gz to save the run; or give --format",
                         path);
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
        options->output = take_path(state, text);
        if (!options->has_format)
            options->format = format_of(text);
        break;
    case ARGP_KEY_END:
        if (options->output && !options->has_format && options->format == FORMAT_TEXT)
            check_extension(state, options->output);
        if (options->format == FORMAT_PPROF && !options->output && isatty(STDOUT_FILENO))
            argp_failure(state, EXIT_USAGE, 0,
                         "pprof is not for a terminal; give -o FILE.pb.gz, or a pipe");
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static error_t parse_plain_output(int key, char *text, struct argp_state *state)
{
    const struct options *options = state->input;

    // The completions take their choices from this refusal.
    if (key == KEY_FORMAT && !g_strv_contains(format_names, text))
        options_choose(state, "--format", text, plain_format_names);
    if (key == ARGP_KEY_END && options->format > FORMAT_CSV)
        argp_failure(state, EXIT_USAGE, 0, "there is no %s output here; use text, json or csv",
                     format_names[options->format]);
    return parse_output(key, text, state);
}

const struct argp output_group = {output_options, .parser = parse_output};
const struct argp plain_output_group = {plain_output_options, .parser = parse_plain_output};
