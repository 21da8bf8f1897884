#include "view/lines.h"

#include "base/scope.h"
#include "base/text.h"
#include "view/words.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define LONGEST_BAR 40
#define PLAIN_SIZE_LIMIT 100000

GPtrArray *lines_new(void)
{
    return g_ptr_array_new_with_free_func(g_free);
}

void lines_add(GPtrArray *lines, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_ptr_array_add(lines, g_strchomp(g_strdup_vprintf(format, arguments)));
    va_end(arguments);
}

void lines_add_blank(GPtrArray *lines)
{
    g_ptr_array_add(lines, g_strdup(""));
}

void lines_print(FILE *out, const GPtrArray *lines)
{
    pointers_each(char, line, lines)
        fprintf(out, "%s\n", line);
}

void lines_wrap(GPtrArray *lines, const char *text, int width, int indent, int most)
{
    for (int count = 0; *text && count < most; count++) {
        int margin = count ? indent : 0;
        g_autofree char *line = g_strchomp(text_fit(text, MAX(width - margin, 8)));
        char *space = strrchr(line, ' ');
        if (text[strlen(line)] && text[strlen(line)] != ' ' && space && space - line > indent)
            *space = '\0';
        lines_add(lines, "%*s%s", margin, "", line);
        text += strlen(line);
        text += strspn(text, " ");
    }
}

void lines_notices(GPtrArray *lines, const GArray *notices, const char *prefix, int width)
{
    array_each(struct notice, notice, notices) {
        g_autofree char *text = g_strconcat(prefix, notice->message, nullptr);
        lines_wrap(lines, text, width, 4, G_MAXINT);
    }
}

void lines_heading(GPtrArray *lines, const struct process *process, enum group group)
{
    const struct about *about = &process->about;
    g_autofree char *name = words_name(process, group);
    g_autofree const char **names = words_layers(process->about.layers);
    g_autofree char *allocators = g_strjoinv(", ", (char **)names);
    g_autoptr(GString) line = g_string_new(name);

    if (!process->members)
        g_string_append_printf(line, "  pid %d", about->pid);
    if (about->container && group != GROUP_CONTAINER)
        g_string_append_printf(line, "  in %s", about->container);
    g_string_append_printf(line, "  %s", *allocators ? allocators : "not covered");
    if (about->rss >= 0)
        g_string_append_printf(line, "  RSS %s", format_bytes((double)about->rss).text);
    lines_add(lines, "%s%s", line->str, about->ended ? "  (ended)" : "");
}

void lines_left_out(GPtrArray *lines, const struct process *process)
{
    lines_add(lines, "  the filter left out %s calls, %s",
              words_calls(process->left_out.calls).text, words_bytes(process->left_out.bytes).text);
}

struct figure lines_size_range(const struct row *row)
{
    struct figure range;
    if (row->key == row->max)
        g_snprintf(range.text, sizeof(range.text), "%" PRIu64, row->key);
    else if (row->max < PLAIN_SIZE_LIMIT)
        g_snprintf(range.text, sizeof(range.text), "%" PRIu64 "..%" PRIu64, row->key, row->max);
    else
        g_snprintf(range.text, sizeof(range.text), "%s..%s", format_bytes((double)row->key).text,
                   format_bytes((double)row->max).text);
    return range;
}

static void append_bar(GString *line, double share, int width)
{
    int room = MIN(width - text_width(line->str) - 1, LONGEST_BAR);
    g_string_append_c(line, ' ');
    for (int i = 0; i < lround(share * room); i++)
        g_string_append(line, words_can_draw() ? "█" : "#");
}

#define SIZE_COLUMNS "  %-8s %12s %10s %7s"
#define LIVE_COLUMN " %7s"
#define CLASS_COLUMNS " %7s %7s"
#define INTERVAL_COLUMN " %12s"

// Keeps the rows that have most of the calls or of the bytes.
static void keep_largest(GPtrArray *rows, const struct tally *total, unsigned count)
{
    while (rows->len > count) {
        unsigned smallest = 0;
        double least = INFINITY;
        for (unsigned i = 0; i < rows->len; i++) {
            const struct tally *tally = &((struct row *)rows->pdata[i])->tally;
            double share =
                fmax(tally_share(tally, total, SORT_CALLS), tally_share(tally, total, SORT_BYTES));
            smallest = share < least ? i : smallest;
            least = fmin(least, share);
        }
        g_ptr_array_remove_index(rows, smallest);
    }
}

void lines_sizes(GPtrArray *lines, const struct process *process, bool by_class, int width,
                 unsigned height)
{
    g_autoptr(GPtrArray) rows = process_sizes(process);
    g_autoptr(GString) line = g_string_new(nullptr);
    bool has_intervals = process->total.calls.estimated;
    double most = 1;
    unsigned all = rows->len;

    if (all >= height)
        keep_largest(rows, &process->total, height - 2);
    pointers_each(struct row, row, rows)
        most = MAX(most, row->tally.calls.value);
    g_string_printf(line, SIZE_COLUMNS, "LAYER", "SIZE", "CALLS", "BYTES");
    if (process->heap)
        g_string_append_printf(line, LIVE_COLUMN, "LIVE");
    if (by_class)
        g_string_append_printf(line, CLASS_COLUMNS, "USABLE", "WASTED");
    if (has_intervals)
        g_string_append_printf(line, INTERVAL_COLUMN, "CALLS (90%)");
    lines_add(lines, "%s", line->str);

    pointers_each(struct row, row, rows) {
        const struct tally *tally = &row->tally;
        bool is_known = layer_has_classes(row->layer);
        g_string_printf(line, SIZE_COLUMNS, layer_name(row->layer), lines_size_range(row).text,
                        words_calls(tally->calls).text, words_bytes(tally->bytes).text);
        if (process->heap)
            g_string_append_printf(line, LIVE_COLUMN,
                                   row->holding ? words_bytes(row->holding->bytes).text : "-");
        if (by_class)
            g_string_append_printf(line, CLASS_COLUMNS,
                                   is_known ? words_bytes(tally->usable).text : "-",
                                   is_known ? words_bytes(tally_waste(tally)).text : "-");
        if (has_intervals)
            g_string_append_printf(line, INTERVAL_COLUMN, words_interval(tally->calls).text);
        append_bar(line, tally->calls.value / most, width);
        lines_add(lines, "%s", line->str);
    }
    if (rows->len < all)
        lines_add(lines, "  and %u smaller rows", all - rows->len);
}
