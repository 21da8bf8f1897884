#include "view/leaks.h"

#include "base/scope.h"
#include "profile/holders.h"
#include "profile/outlook.h"
#include "view/census.h"
#include "view/lines.h"
#include "view/words.h"

#include <math.h>

#define MOST_IN_FULL 5
#define ALWAYS_IN_FULL 3
#define MOST_IN_BRIEF 10
// Less of a gap than this is the ordinary overhead of blocks and pages.
#define NOTABLE_SHARE 0.25
#define NOTABLE_BYTES (1 << 20)
#define SLOW_GROWTH (32 << 10) // bytes a minute; a free list that fills can do as much
#define MOST_HOLDERS 3
#define LEAST_HOLDER_GROWTH (16 << 10) // less can be a request in flight
#define LIFETIME_ROWS_JOINED 5

static void add_sentence(GPtrArray *lines, const char *label, const char *text)
{
    g_autofree char *line = g_strdup_printf(LEAKS_LABEL "%s", label, text);
    lines_wrap(lines, line, LEAKS_WIDTH, LEAKS_INDENT, G_MAXINT);
}

static bool is_notable(double part, double whole)
{
    return part >= NOTABLE_BYTES && part >= NOTABLE_SHARE * whole;
}

// What can be said where the live heap says nothing. 0 if its RSS does not clearly grow either.
static double notable_rss_growth(const struct process *process, const Profile *profile)
{
    struct growth growth;

    if (process->heap && process_growth(process, profile, &growth))
        return amount_low(growth.rss) * process->heap->seconds / 120 >= NOTABLE_BYTES
                   ? growth.rss.value
                   : 0;
    return process->about.rss_growth * profile->seconds / 60 >= NOTABLE_BYTES &&
                   (!process->heap || process->heap->lacks_members)
               ? process->about.rss_growth
               : 0;
}

static bool is_unheld(const struct census_row *holder)
{
    return g_str_equal(holder->kind, "none");
}

// The one of that rank among those that matter beside the first.
static const struct census_row *notable_holder(const struct process *process, unsigned rank)
{
    const GPtrArray *rows = process->holders ? process->holders->tables[TABLE_HOLDERS] : nullptr;

    for (unsigned i = 0; rows && i < rows->len; i++) {
        const struct census_row *first = rows->pdata[0], *row = rows->pdata[i];
        // Garbage comes and goes with each collection.
        int64_t least = is_unheld(row) ? NOTABLE_BYTES : LEAST_HOLDER_GROWTH;
        if (row->of[OF_BYTES_GROWTH] >= MAX(first->of[OF_BYTES_GROWTH] / 10, least) && !rank--)
            return row;
    }
    return nullptr;
}

// Two censuses cannot tell a leak from a cache that filled, so they lead only where blocks cannot.
static const struct census_row *leading_holder(const struct process *process)
{
    return !process->heap || process_live_caveat(process) ? notable_holder(process, 0) : nullptr;
}

static bool is_suspect(const struct process *process, const Profile *profile)
{
    return (process->heap && holding_grows(&process->heap->total)) ||
           notable_rss_growth(process, profile) || leading_holder(process);
}

static void append_limit(GString *text, const struct about *about)
{
    if (!about->seconds_to_limit.value)
        return;
    if (about->memory_limit)
        g_string_append_printf(text, ", and reaches its %s limit",
                               format_bytes((double)about->memory_limit).text);
    else
        g_string_append(text, ", and reaches a memory limit");
    g_string_append_printf(text, " in about %s", words_time(about->seconds_to_limit.value).text);
}

static void append_rate(GString *text, const struct process *process)
{
    double rate = process->heap->total.verdict.rate.value;

    if (process_live_caveat(process))
        g_string_append_printf(text, " grows at least %s/min", format_bytes(rate).text);
    else if (rate < SLOW_GROWTH)
        g_string_append_printf(text, " grows only %s/min (%s a day)", format_bytes(rate).text,
                               format_bytes(rate * 24 * 60).text);
    else
        g_string_append_printf(text, " grows %s/min", format_bytes(rate).text);
}

static void append_finding(GString *text, const struct process *process, const Profile *profile)
{
    const struct heap *heap = process->heap;
    double rss_growth = notable_rss_growth(process, profile);

    if (!heap) {
        g_string_append(text, ": its live heap is not known");
    } else if (heap->has_ended) {
        g_string_append_printf(text, " ended with %s in %s never freed",
                               words_bytes(heap->total.bytes).text,
                               words_blocks(heap->total.blocks).text);
        if (holding_grows(&heap->total))
            g_string_append_printf(text, ", and grew %s/min",
                                   format_bytes(heap->total.verdict.rate.value).text);
    } else if (holding_grows(&heap->total)) {
        append_rate(text, process);
        if (process->members && process->members->len > 1)
            g_string_append_printf(text, " in %u of %u processes", heap->growing, heap->followed);
        if (rss_growth <= 2 * heap->total.verdict.rate.value) {
            append_limit(text, &process->about);
            return;
        }
    } else if (!heap->total.allocated_bytes.value && !process->total.calls.value) {
        g_string_append_printf(text, " made no calls%s in %s, so there is nothing to judge",
                               profile->measures.filtered ? " that pass the filter" : "",
                               words_time(heap->seconds).text);
    } else {
        g_string_append_printf(text, ": %s grew in %s",
                               process_live_caveat(process) ? "nothing that could be followed"
                                                            : "no site",
                               words_time(heap->seconds).text);
    }
    if (rss_growth) {
        g_string_append_printf(text, "; but its RSS grows %s/min", format_bytes(rss_growth).text);
        append_limit(text, &process->about);
    }
}

static void add_finding(GPtrArray *lines, const struct process *process, const Profile *profile)
{
    g_autofree char *name = words_name(process, profile->group);
    g_autoptr(GString) text = g_string_new(name);
    const struct census_row *holder = leading_holder(process);

    if (!process->members)
        g_string_append_printf(text, " (pid %d)", process->about.pid);
    append_finding(text, process, profile);
    g_string_append_c(text, '.');
    if (holder && !is_unheld(holder))
        g_string_append_printf(text, " Of its objects, %s grew most, by %s/min.", holder->name,
                               format_bytes(holder_rate(process->holders, holder)).text);
    lines_wrap(lines, text->str, LEAKS_WIDTH, 4, G_MAXINT);
}

// Nothing ties an object to the stack that made it, so these follow the growing sites as a whole.
static void add_holders(GPtrArray *lines, const struct process *process)
{
    const struct census_row *holder;

    for (unsigned rank = 0; rank < MOST_HOLDERS && (holder = notable_holder(process, rank));
         rank++) {
        g_autofree char *name = is_unheld(holder)
                                    ? g_strdup("no variable: garbage, or a C extension's")
                                    : words_holder(process->holders, holder);
        g_autofree char *text = g_strdup_printf(
            "%s/min held by %s", words_change(holder_rate(process->holders, holder)).text, name);
        add_sentence(lines, rank ? "" : "Objects", text);
    }
}

static void add_levels(GPtrArray *lines, const struct process *process, const Profile *profile)
{
    const struct holding *total = &process->heap->total;
    g_autoptr(GString) text = g_string_new(words_bytes(total->bytes).text);
    struct residence rss;

    if (total->bytes.estimated)
        g_string_append_printf(text, " (90%%: %s..%s)", format_bytes(amount_low(total->bytes)).text,
                               format_bytes(amount_high(total->bytes)).text);
    g_string_append_printf(text, " requested in %s", words_blocks(total->blocks).text);
    if (profile->measures.older_ns)
        g_string_append_printf(text, " older than %s",
                               words_time((double)profile->measures.older_ns / 1e9).text);
    g_string_append_printf(text, "; %s%s at the peak",
                           total->peak_bytes.value && !amount_low(total->peak_bytes)
                               ? "too few samples to tell, but up to "
                               : "",
                           words_bytes(total->peak_bytes).text);
    add_sentence(lines, "Live heap", text->str);
    if ((double)profile->measures.older_ns / 1e9 > process->heap->seconds)
        add_sentence(lines, "",
                     "it has not been followed for that long, so no block can count yet");

    if (!process_residence(process, profile, &rss))
        return;
    g_string_printf(text, "%s anonymous, and %s of files and shared memory",
                    format_bytes(rss.rss).text, format_bytes(rss.file_rss).text);
    add_sentence(lines, "Resident", text->str);
    const struct {
        double bytes;
        const char *lead, *words;
    } gaps[] = {
        {rss.untouched, "at least ", "is requested but not touched, or is swapped out"},
        {rss.kept, "up to ",
         "is freed but kept by the allocator: fragmentation, or held for reuse"},
        {rss.rest, "",
         "is from before the watch, not followed, or the allocator's own and free memory"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(gaps); i++) {
        g_string_printf(text, "%s%s %s", gaps[i].lead, format_bytes(gaps[i].bytes).text,
                        gaps[i].words);
        if (is_notable(gaps[i].bytes, rss.rss))
            add_sentence(lines, "", text->str);
    }
}

static void append_term(GString *text, const char *name, double bytes)
{
    g_string_append_printf(text, " %c %s %s", bytes <= -1 ? '-' : '+', name,
                           format_bytes(fabs(trunc(bytes))).text);
}

static void add_growth(GPtrArray *lines, const struct process *process, const Profile *profile,
                       double listed)
{
    g_autoptr(GString) text = g_string_new(nullptr);
    struct growth growth;

    if (!is_suspect(process, profile) || !process_growth(process, profile, &growth))
        return;
    double live = growth.growing.value + growth.others.value, gap = growth.unexplained.value;
    double minutes = process->heap->seconds / 60;

    g_string_printf(text, "anonymous RSS %s/min = listed %s", words_change(growth.rss.value).text,
                    format_bytes(listed).text);
    append_term(text, "other sites", live - listed);
    append_term(text, "unexplained", gap);
    add_sentence(lines, "Growth", text->str);
    if (is_notable(gap * minutes, growth.rss.value * minutes))
        add_sentence(lines, "",
                     "RSS outgrows the live heap: allocator overhead, freed memory that it keeps, "
                     "earlier blocks being touched, or memory that is not followed");
    if (is_notable(-gap * minutes, live * minutes))
        add_sentence(
            lines, "",
            "the live heap outgrows RSS: the new blocks are not touched, reuse free memory, "
            "or replace blocks from before the watch");
}

static void add_lifetimes(GPtrArray *lines, const struct heap *heap)
{
    static const char *const limits[] = {nullptr, "<1us", "<33us", "<1ms",
                                         "<34ms", "<1s",  "<34s",  "longer"};
    double blocks[G_N_ELEMENTS(limits)] = {};
    struct amount all = {};
    g_autoptr(GString) text = g_string_new(nullptr);

    for (int row = 0; row < LIFETIME_ROWS; row++) {
        blocks[CLAMP(row / LIFETIME_ROWS_JOINED, 1, (int)G_N_ELEMENTS(limits) - 1)] +=
            heap->lifetimes[row].value;
        amount_add(&all, heap->lifetimes[row]);
    }
    g_string_printf(text, "%s blocks freed:", words_count(all).text);
    for (size_t i = 1; i < G_N_ELEMENTS(limits); i++)
        if (blocks[i] && 200 * blocks[i] >= all.value)
            g_string_append_printf(text, "  %s %.0f%%", limits[i], 100 * blocks[i] / all.value);
    if (all.value)
        add_sentence(lines, "Lifetimes", text->str);
}

static void add_process(GPtrArray *lines, const struct process *process, const Profile *profile,
                        const struct view *view)
{
    const struct heap *heap = process->heap;
    g_autofree char *losses = words_losses(process->lost);

    lines_add_blank(lines);
    lines_heading(lines, process, profile->group);
    lines_notices(lines, process->notices, "  note: ", LEAKS_WIDTH);
    if (profile->measures.filtered && process_is_measured(process))
        lines_left_out(lines, process);
    double listed = heap ? leaks_add_growing(lines, process, view) : 0;
    add_holders(lines, process);
    if (heap) {
        leaks_add_others(lines, process, view);
        if (holding_grows(&heap->total) && !listed && !view->cumulative)
            add_sentence(lines, "Spread thin",
                         "the total grows, though no single site clearly does; watch for "
                         "longer, or try --by function --cumulative");
        if (!profile->measures.filtered)
            add_lifetimes(lines, heap);
        add_levels(lines, process, profile);
        add_growth(lines, process, profile, listed);
        if (!heap->has_history && !heap->has_ended)
            add_sentence(lines, "Too short",
                         "for a history, so only the blocks' ages were judged; watch for longer");
    }
    if (process_is_measured(process))
        lines_add(lines, LEAKS_LABEL "%.1f%% for %s %s, %s; %s", "Cost",
                  process_overhead_pct(process), words_count(process->total.calls).text,
                  process->total.calls.value == 1 ? "call" : "calls", words_source(process),
                  losses);
}

static bool is_idle(const struct process *process, const Profile *profile)
{
    if (process->heap ? process->heap->total.allocated_bytes.value > 0
                      : process_live_caveat(process) != nullptr)
        return false;
    return !process->total.calls.value && !is_suspect(process, profile);
}

void leaks_report(GPtrArray *lines, const Profile *profile, const struct view *view)
{
    g_autoptr(GPtrArray) busy = g_ptr_array_new();
    unsigned all = profile->processes->len, in_full = 0;
    bool has_suspect = false;

    pointers_each(struct process, process, profile->processes) {
        has_suspect |= is_suspect(process, profile);
        if (all == 1 || !is_idle(process, profile))
            g_ptr_array_add(busy, process);
    }
    if (!all)
        return;
    lines_add_blank(lines);
    for (unsigned i = 0; i < MIN(busy->len, MOST_IN_BRIEF); i++)
        add_finding(lines, busy->pdata[i], profile);
    if (busy->len > MOST_IN_BRIEF)
        lines_add(lines, "%u more; --group comm sums them, and JSON has them all.",
                  busy->len - MOST_IN_BRIEF);
    if (busy->len < all)
        lines_add(lines, "%u %s made no calls%s, so there is nothing to judge.", all - busy->len,
                  all - busy->len == 1 ? "process" : "processes",
                  profile->measures.filtered ? " that pass the filter" : "");
    // Where something grows, many healthy ones would only be in the way.
    bool shows_healthy = !has_suspect || busy->len <= ALWAYS_IN_FULL;
    pointers_each(struct process, process, busy) {
        if (in_full < MOST_IN_FULL &&
            (shows_healthy || is_suspect(process, profile) || !process->heap)) {
            add_process(lines, process, profile, view);
            in_full++;
        }
    }
    lines_add_blank(lines);
    if (in_full < busy->len)
        lines_add(lines,
                  "For the details of the other %u, name them with -p, or use --format json.",
                  busy->len - in_full);
    lines_add(lines, "Not seen: blocks from before the attach, or inherited over a fork.");
    bool has_sampler = false;
    pointers_each(struct process, process, busy)
        has_sampler |= process->about.has_sampler;
    if (has_sampler)
        lines_add(
            lines,
            "With --inject, nor are frees through a pointer to free that was copied before it.");
}
