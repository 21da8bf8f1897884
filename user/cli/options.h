// The options that the commands share. Bad usage ends the program with a message.
#pragma once

#include "profile/filter.h"
#include "trace/session.h"
#include "view/view.h"

#include <argp.h>

enum format {
    FORMAT_TEXT,
    FORMAT_JSON,
    FORMAT_CSV,
    FORMAT_FOLDED,
    FORMAT_PPROF,
    FORMAT_HTML,
};

struct options {
    struct session_options session;
    struct view view;
    struct filter filter;
    enum group group;
    enum format format;
    const char *output;         // or NULL
    int64_t duration, interval; // 0 if not given
    bool has_format, has_budget, has_sort, has_group, has_weight, is_exact;
    bool repair;
    bool has_fail_over;
    uint64_t fail_over;
};

// For a command's own options to use.
#define FIRST_OWN_KEY 0x200

// From the second on, each includes the one before it.
enum option_set {
    OPTIONS_SAVED,  // the output, the order and the filters, for a command that traces nothing
    OPTIONS_COMMON, // the target and the output
    OPTIONS_TRACING,
    OPTIONS_SERVED, // as the next, but with no output and no order
    OPTIONS_FRAMES, // for a command that shows stacks
    OPTIONS_ROWS,   // and can sum them by line
};

// `own` parses the command's own options, with the struct options as its input.
void options_parse(struct options *options, struct argp own, enum option_set set, int argc,
                   char **argv);
void options_clear(struct options *options);
typedef struct options Options;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Options, options_clear)

// For ARGP_KEY_END of a command that has only text, JSON and CSV.
void options_only_plain_formats(struct argp_state *state);
// Makes either of --sort and --weight follow the other, if only one was given.
void options_reconcile_order(struct options *options);

// The index of `text` among `names`, which end with NULL.
int options_choose(struct argp_state *state, const char *option, const char *text,
                   const char *const *names);
// A whole number above 0.
int options_positive(struct argp_state *state, const char *option, const char *text);
