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
    const char *output;         // or null
    int64_t duration, interval; // 0 if not given
    bool has_format, has_budget, has_sort, has_group, has_weight, is_exact;
    bool repair;
    bool has_fail_over;
    uint64_t fail_over;
};

// For an option with no letter. Each group and each command counts from here.
#define FIRST_OWN_KEY 0x100

enum option_groups {
    WITH_TARGET = 1 << 0,
    WITH_SAVED_TARGET = 1 << 1,
    WITH_OUTPUT = 1 << 2,
    WITH_PLAIN_OUTPUT = 1 << 3, // text, JSON and CSV alone
    WITH_TRACING = 1 << 4,
    WITH_ORDER = 1 << 5,
    WITH_FILTERS = 1 << 6,
    WITH_FRAMES = 1 << 7,
    WITH_ROWS = 1 << 8,
    WITH_WEIGHT = 1 << 9,

    OPTIONS_TRACING = WITH_TARGET | WITH_OUTPUT | WITH_TRACING | WITH_ORDER,
    OPTIONS_FRAMES = OPTIONS_TRACING | WITH_FILTERS | WITH_FRAMES, // for one that shows stacks
    OPTIONS_ROWS = OPTIONS_FRAMES | WITH_ROWS | WITH_WEIGHT,       // and can sum them by line
    OPTIONS_SERVED = OPTIONS_FRAMES & ~(WITH_OUTPUT | WITH_ORDER),
    OPTIONS_SAVED = WITH_SAVED_TARGET | WITH_OUTPUT | WITH_ORDER | WITH_FILTERS | WITH_WEIGHT,
};

// `own` parses the command's own options, with the struct options as its input.
void options_parse(struct options *options, struct argp own, enum option_groups groups, int argc,
                   char **argv);
void options_clear(struct options *options);
typedef struct options Options;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Options, options_clear)

// For ARGP_KEY_END of a command that takes --inject.
void options_check_injection(struct argp_state *state);
// Makes either of --sort and --weight follow the other, if only one was given.
void options_reconcile_order(struct options *options);

// The index of `text` among `names`, which end with null.
int options_choose(struct argp_state *state, const char *option, const char *text,
                   const char *const *names);
// A whole number above 0.
int options_positive(struct argp_state *state, const char *option, const char *text);
// In nanoseconds.
int64_t options_duration(struct argp_state *state, const char *option, const char *text);
uint64_t options_size(struct argp_state *state, const char *option, const char *text);
