// Lays out the full screen of `top` as lines.
#include "view/top.h"

#include "base/scope.h"
#include "base/text.h"
#include "view/census.h"
#include "view/frames.h"
#include "view/words.h"

#include <string.h>

#define SIDE_BY_SIDE_FROM 140
#define SIZES_WIDTH 76
#define MOST_STACKS 50
#define MOST_CENSUS_ROWS 10
#define LINES_FOR_A_STACK 3
#define STACK_INDENT 23
#define LEAST_STACK_WIDTH 16

static const char *const help[] = {
    "Keys",
    "  up, down, j, k, page up, page down, home, end   move or scroll",
    "  enter    open the selected row: its sizes and stacks; enter or esc closes",
    "  o        read what its heap holds, by type and by holder, as `objects` does",
    "  s, S     sort by the next or the previous key",
    "  b        in an open row: go by stack, line, function, file or module",
    "  t        in an open row: the memory first touched, from page faults, or the calls",
    "  g        group by process, name or container",
    "  /        filter by pid, name, container or runtime; esc clears",
    "  w        save the totals so far in this folder, for `heapsnoop report`",
    "  space    pause the screen; counting goes on",
    "  q        quit",
    "",
    "Columns",
    "  LIVE         allocated since the start and not freed, where a sampler tells",
    "  GROWTH/min   the change in RSS, averaged over some 10 s",
    "  FULL IN      when a container reaches its limit, if that growth goes on",
    "  CALLS/s      requests to the allocators; BYTES/s is what they asked for",
    "  COST         the share of one CPU that the probes take from the process",
    "  ~            an estimate from short windows or samples, which keep to the budget",
    "  !            there is a notice: open the row to read it",
    "",
    "Stacks",
    "  a < b        a was called by b; x9 is nine such frames in a row",
    "  and 3 more   further frames in that module, which have no names",
    "  [i]          inlined into its caller",
};

struct screen {
    GPtrArray *lines;
    GByteArray *styles;
    int width;
    int room; // lines left
};

static void put(struct screen *screen, enum line_style style, const char *text)
{
    if (screen->room-- <= 0)
        return;
    g_ptr_array_add(screen->lines, text_fit(text, screen->width));
    g_byte_array_append(screen->styles, &(uint8_t){style}, 1);
}

static void put_scrolled(struct screen *screen, struct top *top, const GPtrArray *lines)
{
    top->page = MAX(screen->room - 1, 1);
    top->scroll = MAX(0, MIN(top->scroll, (int)lines->len - screen->room));
    for (unsigned i = top->scroll; i < lines->len; i++)
        put(screen, STYLE_PLAIN, lines->pdata[i]);
}

static char *figures_of(const struct tally *tally, const struct tally *all, enum sort sort)
{
    return g_strdup_printf("  %4.0f%% %6s %6s  ", 100 * tally_share(tally, all, sort),
                           words_bytes(tally->bytes).text, words_count(tally->calls).text);
}

// With several layers, the same frames can stand in a row of each.
static int layer_column_width(const struct process *process)
{
    uint32_t layers = 0;
    int width = 0;

    table_each(struct row, row, process->stacks) {
        layers |= LAYER_BIT(row->layer);
        width = MAX(width, (int)strlen(layer_name(row->layer)));
    }
    return layers & (layers - 1) ? MAX(width, (int)strlen("LAYER")) + 1 : 0;
}

static void add_stacks(GPtrArray *lines, const struct top *top, const struct tally *all,
                       int layer_width, int room)
{
    g_autoptr(GPtrArray) rows = process_stacks(top->opened, top->row_sort);

    for (unsigned i = 0; i < MIN(rows->len, MOST_STACKS); i++) {
        const struct row *row = rows->pdata[i];
        g_autofree char *figures = figures_of(&row->tally, all, top->row_sort);
        g_autofree char *lead = g_strdup_printf("%s%-*s", figures, layer_width,
                                                layer_width ? layer_name(row->layer) : "");
        lines_stack(lines, lead, row->backtrace, 0, room, LINES_FOR_A_STACK);
    }
}

static void add_locations(GPtrArray *lines, const struct top *top, const struct tally *all,
                          int room)
{
    g_autoptr(GPtrArray) locations = process_locations(top->opened, top->by, false, top->row_sort);

    for (unsigned i = 0; i < MIN(locations->len, MOST_STACKS); i++) {
        const struct location *location = locations->pdata[i];
        g_autofree char *figures = figures_of(&location->tally, all, top->row_sort);
        g_autofree char *name = location_in_brief(location);
        lines_code(lines, figures, name, room);
    }
}

static void add_code(GPtrArray *lines, const struct top *top, int width)
{
    const struct process *process = top->opened;
    g_autofree char *heading = g_ascii_strup(by_names[top->by], -1);
    int layer_width = top->by == BY_STACK ? layer_column_width(process) : 0;
    int room = MAX(width - STACK_INDENT - layer_width, LEAST_STACK_WIDTH);
    struct tally all = {};

    table_each(struct row, row, process->stacks)
        tally_add(&all, &row->tally);
    lines_add(lines, "  %5s %6s %6s  %-*s%sS by %s, since %s", "SHARE", "BYTES",
              top->shows_touches ? "FAULTS" : "CALLS", layer_width, layer_width ? "LAYER" : "",
              heading,
              top->row_sort != SORT_CALLS ? "bytes"
              : top->shows_touches        ? "faults"
                                          : "calls",
              top->period->measures.stacks && !top->shows_touches ? "the start" : "first opened");
    if (!g_hash_table_size(process->stacks))
        lines_add(lines, "  %s",
                  process->left_out.calls.value > 0 ? "none passes the filter"
                  : process->about.ended            ? "none: it has ended"
                  : top->shows_touches              ? "waiting for it to touch new memory"
                                                    : "waiting for its next calls");
    else if (top->by == BY_STACK)
        add_stacks(lines, top, &all, layer_width, room);
    else
        add_locations(lines, top, &all, room);
}

static void add_side_by_side(GPtrArray *lines, const GPtrArray *left, const GPtrArray *right)
{
    for (unsigned i = 0; i < MAX(left->len, right->len); i++) {
        g_autofree char *padded = text_fit(i < left->len ? left->pdata[i] : "", SIZES_WIDTH);
        lines_add(lines, "%s%s", padded, i < right->len ? (char *)right->pdata[i] : "");
    }
}

static void put_opened(struct screen *screen, struct top *top)
{
    const struct process *process = top->opened;
    g_autoptr(GPtrArray) lines = lines_new();
    g_autofree char *losses = words_losses(process->lost);
    g_autofree char *title =
        g_strdup_printf(" %s calls and %s in %.0f s; %s", words_calls(process->total.calls).text,
                        words_bytes(process->total.bytes).text, process->seconds, losses);

    put(screen, STYLE_HEADING, title);
    lines_notices(lines, process->notices, "  note: ", screen->width);
    if (top->shows_touches) {
        lines_add(lines, "  First touched, which need not be who holds it now:");
        add_code(lines, top, screen->width);
    } else if (top->period->measures.filtered) {
        lines_left_out(lines, process);
        lines_add(lines, "  sizes are not known under a filter");
        add_code(lines, top, screen->width);
    } else if (screen->width >= SIDE_BY_SIDE_FROM) {
        g_autoptr(GPtrArray) sizes = lines_new(), stacks = lines_new();
        lines_sizes(sizes, process, false, SIZES_WIDTH, G_MAXUINT);
        add_code(stacks, top, screen->width - SIZES_WIDTH);
        add_side_by_side(lines, sizes, stacks);
    } else {
        lines_sizes(lines, process, false, screen->width, MAX(screen->room / 2, 3));
        add_code(lines, top, screen->width);
    }
    put_scrolled(screen, top, lines);
}

static void put_table(struct screen *screen, struct top *top)
{
    g_autoptr(GPtrArray) lines = lines_new();
    int selected = top_selected_index(top), height = top->opened ? 1 : MAX(screen->room - 1, 1);

    top->page = height;
    top->first_row = MIN(top->first_row, (int)top->rows->processes->len - height);
    top->first_row = MAX(0, CLAMP(top->first_row, selected - height + 1, selected));
    lines_processes(lines, top->rows, screen->width, top->first_row, selected < 0 ? 0 : height);
    put(screen, STYLE_HEADING, lines->pdata[0]);
    for (unsigned i = 1; i < lines->len; i++) {
        char *line = lines->pdata[i];
        bool is_selected = top->first_row + (int)i - 1 == selected;
        line[0] = is_selected ? '>' : ' ';
        put(screen, is_selected ? STYLE_SELECTED : STYLE_PLAIN, line);
    }
    if (top->opened)
        put_opened(screen, top);
    else if (selected < 0)
        put(screen, STYLE_PLAIN,
            top->filter->len ? "  No process matches the filter." : "  No process yet.");
}

static void put_objects(struct screen *screen, struct top *top)
{
    g_autoptr(GPtrArray) lines = lines_new();

    if (top->census)
        lines_census(lines, top->census, screen->width, MOST_CENSUS_ROWS);
    else if (top->census_failure)
        lines_wrap(lines, top->census_failure, screen->width, 4, G_MAXINT);
    else
        lines_add(lines, "Reading the heap of pid %d...", top->objects_pid);
    put_scrolled(screen, top, lines);
}

static char *footer(const struct top *top)
{
    if (top->is_filtering)
        return g_strdup_printf("filter: %s_   (enter keeps it, esc clears it)", top->filter->str);
    if (top->shows_help)
        return g_strdup("any key closes this help");
    if (top->objects_pid)
        return g_strdup("esc back  up, down scroll  q quit");
    if (top->opened)
        return g_strdup_printf("esc back  b by:%s  s sort  t %s  o objects  w save  ? help  q quit",
                               by_names[top->by], top->shows_touches ? "calls" : "first touched");
    return g_strdup_printf(
        "enter open  o objects  g group  s sort:%s  /%s%s  w save  ? help  q quit",
        sort_names[top->sort], top->filter->len ? "" : " filter", top->filter->str);
}

GPtrArray *top_layout(struct top *top, int width, int height, GByteArray *styles)
{
    struct screen screen = {lines_new(), styles, width, height - 1 - (top->status != nullptr)};
    g_autoptr(GPtrArray) notices = lines_new();
    g_autofree char *summary = lines_summary(top->period), *keys = footer(top);
    g_autofree char *title =
        g_strdup_printf("heapsnoop top   %s%s", top->is_paused ? "PAUSED   " : "", summary);

    put(&screen, STYLE_PLAIN, title);
    lines_notices(notices, top->period->notices, "", width);
    pointers_each(char, line, notices)
        put(&screen, STYLE_PLAIN, line);
    if (top->shows_help) {
        g_autoptr(GPtrArray) lines = lines_new();
        for (size_t i = 0; i < G_N_ELEMENTS(help); i++)
            lines_add(lines, "%s", help[i]);
        put_scrolled(&screen, top, lines);
    } else if (top->objects_pid) {
        put_objects(&screen, top);
    } else {
        put_table(&screen, top);
    }
    while (screen.room > 0)
        put(&screen, STYLE_PLAIN, "");
    screen.room = height - (int)screen.lines->len;
    if (top->status)
        put(&screen, STYLE_PLAIN, top->status);
    put(&screen, STYLE_HEADING, keys);
    return screen.lines;
}
