// Changes as text.
#include "view/changes.h"

#include "base/scope.h"
#include "base/text.h"
#include "view/frames.h"
#include "view/lines.h"
#include "view/words.h"

#include <math.h>

#define WIDTH 120
#define LINES_FOR_STACK 3
#define DEFAULT_STACKS 10
#define DEFAULT_ROWS 20
#define UNEQUAL_TIMES 1.2

static const struct {
    const char *heading, *words;
    bool is_count;
    enum weight companion;
} columns[WEIGHT_COUNT] = {
    [WEIGHT_CALLS] = {"CALLS", "calls", true, WEIGHT_BYTES},
    [WEIGHT_BYTES] = {"BYTES", "bytes requested", false, WEIGHT_CALLS},
    [WEIGHT_BLOCKS] = {"BLOCKS", "live blocks", true, WEIGHT_LIVE},
    [WEIGHT_LIVE] = {"LIVE", "live bytes", false, WEIGHT_BLOCKS},
    [WEIGHT_PEAK] = {"PEAK", "bytes at the peak", false, WEIGHT_LIVE},
};

struct table {
    GPtrArray *lines;
    const struct view *view;
    unsigned weights; // that were measured
    bool has_margins;
    const char *count_heading; // in place of CALLS or BLOCKS, or null
};

static struct figure figure_of(struct amount amount, enum weight weight)
{
    return columns[weight].is_count ? words_calls(amount) : words_bytes(amount);
}

static struct figure signed_figure(struct difference difference, enum weight weight)
{
    double value = round(difference.value);
    struct amount size = {fabs(value), .estimated = difference.estimated};
    struct figure figure;

    g_snprintf(figure.text, sizeof(figure.text), "%s%s%s", size.estimated ? "~" : "",
               value > 0   ? "+"
               : value < 0 ? "-"
                           : "",
               figure_of(size, weight).text + size.estimated);
    return figure;
}

static char *interval_of(const struct change *change, enum weight weight, bool is_signed)
{
    struct difference difference = change_difference(change, weight);
    struct figure (*format)(double) = columns[weight].is_count ? format_count : format_bytes;
    double low = is_signed ? difference.low : fmax(difference.low, 0);

    if (!difference.estimated)
        return g_strdup("");
    return g_strdup_printf("%s%s..%s%s", is_signed && low > 0 ? "+" : "", format(low).text,
                           is_signed && difference.high > 0 ? "+" : "",
                           format(difference.high).text);
}

// With no change, the heading.
static void append_weight(GString *line, const struct table *table, const struct change *change,
                          enum weight weight)
{
    const struct view *view = table->view;
    const char *heading = columns[weight].is_count && table->count_heading
                              ? table->count_heading
                              : columns[weight].heading;

    if (!(table->weights & WEIGHT_BIT(weight)))
        return;
    g_string_append_printf(line, " %9s",
                           change ? figure_of(change->now[weight], weight).text : heading);
    if (view->base)
        g_string_append_printf(
            line, " %9s",
            change ? signed_figure(change_difference(change, weight), weight).text : "CHANGE");
    if (table->has_margins && weight == view->weight) {
        g_autofree char *interval = change ? interval_of(change, weight, view->base) : nullptr;
        g_string_append_printf(line, " %13s", interval ? interval : "(90%)");
    }
}

static char *figures_of(const struct table *table, const struct change *change)
{
    GString *line = g_string_new(nullptr);

    append_weight(line, table, change, table->view->weight);
    append_weight(line, table, change, columns[table->view->weight].companion);
    return g_string_free(g_string_append(line, "  "), false);
}

static void add_line(const struct table *table, const struct change *change, const char *name)
{
    g_autofree char *figures = figures_of(table, change);
    lines_code(table->lines, figures, name, WIDTH - text_width(figures));
}

static void add_change(const struct table *table, const struct change *change)
{
    const struct row *row = change->row;

    if (row && row->backtrace) {
        g_autofree char *figures = figures_of(table, change);
        if (table->view->subject == SUBJECT_TYPES)
            add_line(table, change, row->backtrace->frames[0]->function);
        else
            lines_stack(table->lines, figures, row->backtrace, row->charged,
                        WIDTH - text_width(figures), LINES_FOR_STACK);
    } else {
        g_autofree char *name =
            row ? g_strdup(lines_size_range(row).text) : location_in_full(&change->location);
        add_line(table, change, name);
    }
}

static void add_rows(const struct table *table, const struct pair *pair)
{
    const struct view *view = table->view;
    struct pair shown = *pair;

    // A row that has changed only in other columns would read as a row of zeros.
    shown.weights &= WEIGHT_BIT(view->weight) | WEIGHT_BIT(columns[view->weight].companion);
    g_autoptr(GArray) changes = changes_of(&shown, view);
    bool is_stacks = view->subject == SUBJECT_STACKS && view->by == BY_STACK;
    unsigned most = view->subject == SUBJECT_SIZES ? G_MAXUINT
                    : view->top                    ? view->top
                    : is_stacks                    ? DEFAULT_STACKS
                                                   : DEFAULT_ROWS;
    g_autofree char *heading = g_ascii_strup(view->subject == SUBJECT_STACKS  ? by_names[view->by]
                                             : view->subject == SUBJECT_SIZES ? "size"
                                             : view->subject == SUBJECT_TYPES ? "type"
                                                                              : "",
                                             -1);
    struct change rest = {};

    add_line(table, nullptr, heading);
    for (unsigned i = 0; i < changes->len; i++) {
        const struct change *change = &g_array_index(changes, struct change, i);
        if (i < most)
            add_change(table, change);
        for (enum weight weight = 0; i >= most && weight < WEIGHT_COUNT; weight++) {
            amount_add(&rest.now[weight], change->now[weight]);
            amount_add(&rest.base[weight], change->base[weight]);
        }
    }
    g_autofree char *more = g_strdup_printf("%u more (-n shows more)", changes->len - most);
    // Cumulative rows overlap, so they have no sum.
    if (changes->len > most && view->cumulative)
        lines_add(table->lines, "  %s", more);
    else if (changes->len > most)
        add_line(table, &rest, more);
    add_line(table, &pair->total,
             changes->len || view->subject == SUBJECT_PROCESSES || !view->base
                 ? "in all"
                 : "in all; no row has changed");
}

static void add_pair(GPtrArray *lines, const struct pair *pair, enum group group,
                     const struct view *view)
{
    const struct process *process = pair_process(pair);
    g_autofree char *name = words_name(process, group);
    g_autoptr(GString) heading = g_string_new(name);
    struct table table = {lines, view, pair->weights,
                          change_difference(&pair->total, view->weight).estimated,
                          view->subject == SUBJECT_TYPES    ? "OBJECTS"
                          : process_counts_touches(process) ? "FAULTS"
                                                            : nullptr};

    if (!process->members && process->about.pid)
        g_string_append_printf(heading, "  pid %d", process->about.pid);
    if (process->about.container && group != GROUP_CONTAINER)
        g_string_append_printf(heading, "  in %s", process->about.container);
    if (pair->now && pair->base && pair->now->about.rss >= 0 && pair->base->about.rss >= 0)
        g_string_append_printf(
            heading, "  RSS %s (%s)", format_bytes((double)pair->now->about.rss).text,
            words_change((double)(pair->now->about.rss - pair->base->about.rss)).text);
    lines_add_blank(lines);
    lines_add(lines, "%s%s", heading->str,
              !pair->now                  ? "  (only in the base)"
              : view->base && !pair->base ? "  (new)"
                                          : "");
    if (pair->now)
        lines_notices(lines, pair->now->notices, "  note: ", WIDTH);
    if (pair->base)
        lines_notices(lines, pair->base->notices, "  in the base: ", WIDTH);
    if (pair->weights & WEIGHT_BIT(view->weight))
        add_rows(&table, pair);
    else
        lines_add(lines, "  its %s are not known%s", columns[view->weight].words,
                  pair->now && pair->base ? " on both sides" : "");
}

static void add_period(GPtrArray *lines, const char *label, const Profile *profile)
{
    g_autofree char *date = words_local_time(profile->timestamp_us, "%F %T");
    g_autoptr(GString) line = g_string_new(label);
    struct amount lost[LOSS_COUNT];

    profile_losses(profile, lost);
    g_autofree char *losses = words_losses(lost);
    g_string_append(line, profile->timestamp_us ? date : "no date");
    if (profile->seconds)
        g_string_append_printf(line, "   in %.1f s", profile->seconds);
    lines_add(lines, "%s   %s", line->str, profile_is_imported(profile) ? "" : losses);
    lines_notices(lines, profile->notices, "  note: ", WIDTH);
}

static bool is_quiet(const struct pair *pair)
{
    for (enum weight weight = 0; weight < WEIGHT_COUNT; weight++)
        if (pair->total.now[weight].value || pair->total.base[weight].value)
            return false;
    return !pair_process(pair)->notices->len;
}

void view_changes_text(FILE *out, const Profile *profile, const struct view *view)
{
    g_autoptr(GPtrArray) lines = lines_new();
    g_autoptr(GArray) pairs = profile_pairs(profile, view->base, view->weight);
    const Profile *base = view->base;
    unsigned quiet = 0;

    lines_add(lines, "%s %s", base ? "Changes in" : "By",
              profile->measures.touches ? "first touches" : columns[view->weight].words);
    if (base)
        add_period(lines, "from ", base);
    add_period(lines, base ? "to   " : "", profile);
    if (base && view->weight <= WEIGHT_BYTES &&
        fmax(base->seconds, profile->seconds) >
            UNEQUAL_TIMES * fmin(base->seconds, profile->seconds))
        lines_add(lines, "The runs differ in length, and these are totals, not rates.");
    for (unsigned i = 0; i < changes_pair_count(view, pairs); i++) {
        const struct pair *pair = &g_array_index(pairs, struct pair, i);
        if (is_quiet(pair) && pairs->len > 1)
            quiet++;
        else
            add_pair(lines, pair, profile->group, view);
    }
    if (quiet) {
        lines_add_blank(lines);
        lines_add(lines, "%u more allocated nothing.", quiet);
    }
    lines_print(out, lines);
}
