// The stacks or locations in the text of `leaks`.
#include "view/leaks.h"

#include "base/scope.h"
#include "base/text.h"
#include "profile/trend.h"
#include "view/frames.h"
#include "view/lines.h"
#include "view/words.h"

#include <math.h>

#define DEFAULT_GROWING 10
#define DEFAULT_OTHERS 5
#define MOST_AT_PEAK 3
#define LINES_FOR_GROWING 3
#define NOTABLE_PEAK 1.1 // times the level at the end

// A stack or a location.
struct listed {
    const struct holding *holding;
    const struct row *row;
    const struct location *location;
};

// "+190M/min ±8%"
static struct figure rate_in_words(struct amount rate)
{
    struct figure figure;
    g_snprintf(figure.text, sizeof(figure.text), "%s/min %s%.0f%%", words_change(rate.value).text,
               words_can_draw() ? "±" : "+-", ceil(100 * amount_margin(rate) / rate.value));
    return figure;
}

static void add_code(GPtrArray *lines, const char *figures, const struct listed *site, int most)
{
    int room = LEAKS_WIDTH - text_width(figures);

    if (site->row) {
        lines_stack(lines, figures, site->row->backtrace, site->row->charged, room, most);
    } else {
        g_autofree char *name = location_in_full(site->location);
        lines_code(lines, figures, name, room);
    }
}

static void add_growing(GPtrArray *lines, const struct listed *site, unsigned rank, double seconds)
{
    const struct holding *holding = site->holding;
    const struct verdict *verdict = &holding->verdict;
    g_autoptr(GString) line = g_string_new(nullptr);

    g_string_printf(line, "  #%u growing  %s   %s live in %s", rank,
                    rate_in_words(verdict->rate).text, words_bytes(holding->bytes).text,
                    words_blocks(holding->blocks).text);
    // A buffer that is resized has no old block, which would read as if it were harmless.
    if (verdict->has_surviving && verdict->surviving.value > 0)
        g_string_append_printf(
            line, "   %s%.0f%% still alive after %s",
            amount_high(verdict->surviving) - amount_low(verdict->surviving) >= 0.01 ? "~" : "",
            100 * verdict->surviving.value, words_time(seconds / 2).text);
    lines_add_blank(lines);
    lines_add(lines, "%s", line->str);
    add_code(lines, "     allocated  ", site, LINES_FOR_GROWING);
    if (site->row && site->row->charged)
        lines_add(lines, "                (%u inner frames folded by --include)",
                  site->row->charged);
}

// The label stands on the first row alone.
static void add_row(GPtrArray *lines, const char **label, struct figure figure, const char *word,
                    const struct listed *site)
{
    g_autofree char *figures = g_strdup_printf(LEAKS_LABEL "%6s %-7s  ", *label, figure.text, word);

    add_code(lines, figures, site, 1);
    *label = "";
}

static double add_all_growing(GPtrArray *lines, const GArray *sites, const struct heap *heap,
                              unsigned most)
{
    unsigned count = 0;
    double listed = 0;

    array_each(struct listed, site, sites) {
        if (!holding_grows(site->holding) || ++count > most)
            continue;
        add_growing(lines, site, count, heap->seconds);
        listed += site->holding->verdict.rate.value;
    }
    if (count > most)
        lines_add(lines, "  and %u more growing (-n shows more)", count - most);
    lines_add_blank(lines);
    return listed;
}

static void add_others(GPtrArray *lines, const GArray *sites, const struct heap *heap,
                       const struct view *view)
{
    const char *label = heap->has_ended ? "Never freed" : "Not growing";
    unsigned most = view->top ? view->top : DEFAULT_OTHERS, count = 0;
    struct amount rest = {};

    array_each(struct listed, site, sites) {
        const struct holding *holding = site->holding;
        if (holding_grows(holding) || !holding->bytes.value)
            continue;
        if (++count <= most)
            add_row(lines, &label, words_bytes(holding->bytes),
                    trend_is_unclear(holding) ? "unclear" : trend_name(holding->verdict.trend),
                    site);
        else
            amount_add(&rest, holding->bytes);
    }
    if (count > most)
        lines_add(lines, LEAKS_LABEL "%6s in %u more (-n shows more)", "",
                  view->cumulative ? "" : words_bytes(rest).text, count - most);
}

static int compare_peaks(const void *left, const void *right)
{
    const struct listed *a = left, *b = right;
    return COMPARE(b->holding->peak_bytes.value, a->holding->peak_bytes.value);
}

static void add_peak(GPtrArray *lines, GArray *sites, const struct holding *total)
{
    const char *label = "At the peak";

    // Or else they are those above.
    if (amount_low(total->peak_bytes) <= NOTABLE_PEAK * total->bytes.value)
        return;
    g_array_sort(sites, compare_peaks);
    for (unsigned i = 0; i < MIN(sites->len, MOST_AT_PEAK); i++) {
        const struct listed *site = &g_array_index(sites, struct listed, i);
        struct amount bytes = site->holding->peak_bytes;
        g_autofree char *share =
            g_strdup_printf("%.0f%%", 100 * bytes.value / total->peak_bytes.value);
        if (bytes.value && (!i || 100 * bytes.value >= total->peak_bytes.value))
            add_row(lines, &label, words_bytes(bytes), share, site);
    }
}

static void add_temporaries(GPtrArray *lines, const GArray *sites, const struct heap *heap)
{
    const struct listed *most = nullptr;
    const char *label = "";

    array_each(struct listed, site, sites)
        if (site->holding->temporary_calls.value >
            (most ? most->holding->temporary_calls.value : 0))
            most = site;
    if (!heap->has_temporaries || !most)
        return;
    lines_add(lines,
              LEAKS_LABEL "%6s blocks were freed before their thread allocated another; most:",
              "Temporary", words_count(heap->total.temporary_calls).text);
    add_row(lines, &label, words_count(most->holding->temporary_calls), "", most);
}

// `rows` is set to what the sites borrow from.
static GArray *list_sites(const struct process *process, const struct view *view, GPtrArray **rows)
{
    GArray *sites = g_array_new(false, false, sizeof(struct listed));
    bool by_stack = view->by == BY_STACK;

    *rows = by_stack ? process_stacks(process, view->sort)
                     : process_locations(process, view->by, view->cumulative, view->sort);
    pointers_each(void, row, *rows) {
        struct listed site = {nullptr, by_stack ? row : nullptr, by_stack ? nullptr : row};
        site.holding = by_stack ? site.row->holding : site.location->holding;
        if (site.holding)
            g_array_append_val(sites, site);
    }
    return sites;
}

double leaks_add_growing(GPtrArray *lines, const struct process *process, const struct view *view)
{
    g_autoptr(GPtrArray) rows = nullptr;
    g_autoptr(GArray) sites = list_sites(process, view, &rows);
    double listed =
        add_all_growing(lines, sites, process->heap, view->top ? view->top : DEFAULT_GROWING);

    return view->cumulative ? 0 : listed;
}

void leaks_add_others(GPtrArray *lines, const struct process *process, const struct view *view)
{
    g_autoptr(GPtrArray) rows = nullptr;
    g_autoptr(GArray) sites = list_sites(process, view, &rows);

    add_others(lines, sites, process->heap, view);
    add_peak(lines, sites, &process->heap->total);
    add_temporaries(lines, sites, process->heap);
}
