// What the rows are, how they are weighed and ordered, and how many are shown.
#include "cli/option_groups.h"

#include <string.h>

enum {
    KEY_SORT = FIRST_OWN_KEY,
    KEY_GROUP,
    KEY_WEIGHT,
    KEY_BY,
    KEY_CUMULATIVE,
};

static const struct argp_option order_options[] = {
    {.doc = "Filters:", .group = 3},
    {"top", 'n', "N", 0, "only the first N processes, or for stacks and leaks N rows of each", 0},
    {"sort", KEY_SORT, "KEY", 0,
     "bytes (default), calls, rss, growth (default for leaks), live, cost, pid or name", 0},
    {"group", KEY_GROUP, "BY", 0, "process (default), comm or container", 0},
    {},
};

static const struct argp_option weight_options[] = {
    {"weight", KEY_WEIGHT, "FIGURE", 0,
     "weigh stacks by calls, bytes (default), blocks, live (default for leaks) or peak", 5},
    {},
};

static const struct argp_option row_options[] = {
    {"by", KEY_BY, "ROWS", 0,
     "stack (default), or the line, function, file or module of the innermost frame; with "
     "--include, of the innermost that matches",
     5},
    {"cumulative", KEY_CUMULATIVE, nullptr, 0,
     "with --by, count a call in every row that its stack passes through", 5},
    {},
};

static error_t parse_order(int key, char *text, struct argp_state *state)
{
    struct options *options = state->input;

    switch (key) {
    case 'n':
        options->view.top = options_positive(state, "--top", text);
        break;
    case KEY_SORT:
        options->view.sort = options_choose(state, "--sort", text, sort_names);
        options->has_sort = true;
        break;
    case KEY_GROUP:
        options->group = options_choose(state, "--group", text, group_names);
        options->has_group = true;
        break;
    case KEY_WEIGHT:
        options->view.weight = options_choose(state, "--weight", text, weight_names);
        options->has_weight = true;
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

void options_reconcile_order(struct options *options)
{
    static const enum sort sorts[WEIGHT_COUNT] = {SORT_CALLS, SORT_BYTES, SORT_BLOCKS, SORT_LIVE,
                                                  SORT_PEAK};
    struct view *view = &options->view;

    if (options->has_weight && !options->has_sort)
        view->sort = sorts[view->weight];
    for (enum weight weight = 0; weight <= WEIGHT_LIVE; weight++)
        if (options->has_sort && !options->has_weight && view->sort == sorts[weight])
            view->weight = weight;
}

static error_t parse_rows(int key, char *text, struct argp_state *state)
{
    struct view *view = &((struct options *)state->input)->view;

    switch (key) {
    case KEY_BY:
        if (g_strv_contains(size_row_names, text))
            argp_failure(state, EXIT_USAGE, 0,
                         "--by %s is for `heapsnoop hist`; %s takes stack, line, function, "
                         "file or module",
                         text, strrchr(state->name, ' ') + 1);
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

const struct argp order_group = {order_options, .parser = parse_order};
const struct argp weight_group = {weight_options, .parser = parse_order};
const struct argp row_group = {row_options, .parser = parse_rows};
