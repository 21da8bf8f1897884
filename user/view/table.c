// The table of processes.
#include "view/lines.h"

#include "base/scope.h"
#include "base/text.h"
#include "view/words.h"

#include <math.h>

#define NAME_WIDTH_MOST 48
#define LIVE_WIDTH 6
#define NOWHERE G_MAXINT
#define FORESIGHT_S (30 * 86400.0)
#define TREND_FLOOR (256 << 10) // smaller changes in RSS are noise

struct cell {
    const struct process *process;
    const Profile *profile;
};

static char *pid_cell(struct cell cell)
{
    return cell.process->members ? g_strdup("-") : g_strdup_printf("%d", cell.process->about.pid);
}

static char *name_cell(struct cell cell)
{
    const char *container =
        cell.profile->group == GROUP_CONTAINER ? nullptr : cell.process->about.container;
    g_autofree char *name = words_name(cell.process, cell.profile->group);
    return g_strconcat(name, cell.process->notices->len ? " !" : "", container ? "  " : nullptr,
                       container, nullptr);
}

static char *runtime_cell(struct cell cell)
{
    return g_strdup(words_runtime(cell.process));
}

static char *rss_cell(struct cell cell)
{
    const struct about *about = &cell.process->about;
    return g_strdup(about->ended     ? "ended"
                    : about->rss < 0 ? "-"
                                     : format_bytes((double)about->rss).text);
}

static char *live_cell(struct cell cell)
{
    const struct heap *heap = cell.process->heap;
    return g_strdup(heap ? words_bytes(heap->total.bytes).text : "-");
}

static char *limit_cell(struct cell cell)
{
    uint64_t limit = cell.process->about.memory_limit;
    return g_strdup(limit ? format_bytes((double)limit).text : "-");
}

static char *left_cell(struct cell cell)
{
    double seconds = cell.process->about.seconds_to_limit.value;
    return g_strdup(seconds && seconds < FORESIGHT_S ? words_time(seconds).text : "-");
}

static char *growth_cell(struct cell cell)
{
    double growth = cell.process->about.rss_growth;
    return g_strdup(isnan(growth) ? "-" : words_change(growth).text);
}

static char *trend_cell(struct cell cell)
{
    static const char *const drawn[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇"};
    static const char *const typed[] = {"_", ".", "-", "~", "=", "*", "^"};
    const int64_t *points = cell.process->about.recent_rss;
    int64_t low = points[0], high = points[0];
    GString *trend = g_string_new(nullptr);

    for (int i = 0; i < TREND_POINTS; i++) {
        low = MIN(low, points[i]);
        high = MAX(high, points[i]);
    }
    for (int i = 0; high && i < TREND_POINTS; i++) {
        int64_t level =
            (points[i] - low) * (int64_t)(G_N_ELEMENTS(drawn) - 1) / MAX(high - low, TREND_FLOOR);
        g_string_append(trend, (words_can_draw() ? drawn : typed)[level]);
    }
    return g_string_free(trend, false);
}

static char *rate_cell(struct cell cell, struct amount amount,
                       struct figure (*words)(struct amount))
{
    return g_strdup(process_is_measured(cell.process)
                        ? words(amount_scaled(amount, 1 / MAX(cell.profile->seconds, 1e-3))).text
                        : "-");
}

static char *calls_cell(struct cell cell)
{
    return rate_cell(cell, cell.process->total.calls, words_count);
}

static char *interval_cell(struct cell cell)
{
    return rate_cell(cell, cell.process->total.calls, words_interval);
}

static char *bytes_cell(struct cell cell)
{
    return rate_cell(cell, cell.process->total.bytes, words_bytes);
}

static char *cost_cell(struct cell cell)
{
    double cost = process_overhead_pct(cell.process);
    return g_strdup_printf("%.*f%%", cost < 99.95, cost);
}

static const struct column {
    const char *heading;
    int width; // negative for one that is set to the right; 0 takes what is left
    // The least width of the screen at which it is shown: for processes, and for containers
    int needs[2];
    char *(*cell)(struct cell cell);
} columns[] = {
    {"PID", -7, {0, NOWHERE}, pid_cell},
    {"PROCESS / CONTAINER", 0, {0, 0}, name_cell},
    {"RUNTIME", 11, {76, 92}, runtime_cell},
    {"RSS", -5, {0, 0}, rss_cell},
    {"LIVE", -LIVE_WIDTH, {70, 70}, live_cell},
    {"LIMIT", -5, {92, 0}, limit_cell},
    {"GROWTH/min", -10, {62, 68}, growth_cell},
    {"FULL IN", -7, {NOWHERE, 0}, left_cell},
    {"TREND", TREND_POINTS, {100, 100}, trend_cell},
    {"CALLS/s", -7, {0, 0}, calls_cell},
    {"CALLS/s (90%)", -13, {113, 113}, interval_cell},
    {"BYTES/s", -7, {0, 0}, bytes_cell},
    {"COST", -5, {0, 0}, cost_cell},
};

// LIVE is there only if it has something to show, and the other columns then need that much more.
static bool is_shown(const struct column *column, const Profile *profile, int width)
{
    int needs = column->needs[profile->group == GROUP_CONTAINER];
    bool has_live = false;

    for (unsigned i = 0; !has_live && i < profile->processes->len; i++)
        has_live = ((struct process *)profile->processes->pdata[i])->heap;
    if (column->cell == live_cell)
        return has_live && needs <= width;
    return needs <= width - (has_live && needs ? LIVE_WIDTH + 1 : 0);
}

// With no process, the heading.
static void add_line(GPtrArray *lines, struct cell cell, int width, int name_width)
{
    g_autoptr(GString) line = g_string_new(nullptr);

    for (const struct column *column = columns; column < columns + G_N_ELEMENTS(columns);
         column++) {
        if (!is_shown(column, cell.profile, width))
            continue;
        g_autofree char *text = cell.process ? column->cell(cell) : g_strdup(column->heading);
        g_autofree char *fitted = text_fit(text, column->width ? column->width : name_width);
        g_string_append_printf(line, " %s", fitted);
    }
    lines_add(lines, "%s", line->str);
}

void lines_processes(GPtrArray *lines, const Profile *profile, int width, unsigned first,
                     unsigned count)
{
    int name_width = width;

    for (size_t i = 0; i < G_N_ELEMENTS(columns); i++)
        name_width -= is_shown(&columns[i], profile, width) ? ABS(columns[i].width) + 1 : 0;
    name_width = CLAMP(name_width, 4, NAME_WIDTH_MOST);
    add_line(lines, (struct cell){nullptr, profile}, width, name_width);
    for (unsigned i = first; i < profile->processes->len && i - first < count; i++)
        add_line(lines, (struct cell){profile->processes->pdata[i], profile}, width, name_width);
}

char *lines_summary(const Profile *profile)
{
    struct amount lost[LOSS_COUNT];
    struct amount left_out = {};
    unsigned count = 0;

    profile_losses(profile, lost);
    pointers_each(struct process, process, profile->processes) {
        count += process->members ? process->members->len : 1;
        amount_add(&left_out, process->left_out.calls);
    }
    g_autofree char *filter =
        profile->measures.filtered
            ? g_strdup_printf("left out %s calls   ", words_count(left_out).text)
            : g_strdup("");
    g_autofree char *method = words_method(profile);
    g_autofree char *losses = words_losses(lost);
    g_autofree char *clock = words_local_time(profile->timestamp_us, "%T");
    return g_strdup_printf("%s   %u %s   %s   %s%s", clock, count,
                           count == 1 ? "process" : "processes", method, filter, losses);
}
