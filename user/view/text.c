// A profile as text.
#include "view/view.h"

#include "base/scope.h"
#include "view/frames.h"
#include "view/leaks.h"
#include "view/lines.h"
#include "view/words.h"

#define WIDTH 100
#define TABLE_WIDTH 120
#define DEFAULT_TOP 10
#define DEFAULT_LOCATIONS 20
#define DEFAULT_TABLE_ROWS 40
#define LOCATION_COLUMNS "  %7s %6s %10s"
#define INTERVAL_COLUMN " %12s"

static const char *unit_of(const struct process *process)
{
    return process_counts_touches(process) ? "faults" : "calls";
}

static void add_heading(GPtrArray *lines, const struct process *process, const Profile *profile)
{
    const struct tally *total = &process->total;
    g_autoptr(GString) line = g_string_new(nullptr);

    lines_heading(lines, process, profile->group);
    g_string_printf(line, "  %s %s", words_calls(total->calls).text, unit_of(process));
    if (total->calls.estimated)
        g_string_append_printf(line, " (90%%: %s)", words_interval(total->calls).text);
    g_string_append_printf(line, ", %s %s", words_bytes(total->bytes).text,
                           process_counts_touches(process) ? "first touched" : "requested");
    if (process->oversize_calls.value > 0)
        g_string_append_printf(line, ", %s impossible sizes",
                               words_calls(process->oversize_calls).text);
    if (process->heap)
        g_string_append_printf(line, ", %s live", words_bytes(process->heap->total.bytes).text);
    if (process_is_measured(process))
        lines_add(lines, "%s; %s, cost %.1f%%", line->str, words_source(process),
                  process_overhead_pct(process));
    if (profile->measures.filtered && process_is_measured(process))
        lines_left_out(lines, process);
    lines_notices(lines, process->notices, "  note: ", WIDTH);
}

static void add_stack(GPtrArray *lines, const struct process *process, const struct row *row,
                      unsigned rank)
{
    const struct backtrace *backtrace = row->backtrace;
    const struct tally *tally = &row->tally;
    struct figure interval = words_interval(tally->calls);

    lines_add_blank(lines);
    lines_add(lines, "  #%u  %s (%.1f%%) in %s %s%s%s%s, %s", rank, words_bytes(tally->bytes).text,
              100 * tally->bytes.value / MAX(process->total.bytes.value, 1),
              words_calls(tally->calls).text, unit_of(process), *interval.text ? " (90%: " : "",
              interval.text, *interval.text ? ")" : "", layer_name(row->layer));
    for (unsigned i = 0, alike; i < backtrace->depth; i += alike) {
        g_autofree char *frame = frame_in_full(backtrace->frames[i]);
        alike = frames_alike(backtrace, i);
        if (alike > 1)
            lines_add(lines, "      %s  (%u times)", frame, alike);
        else
            lines_add(lines, "      %s", frame);
    }
    if (backtrace->cut) {
        g_autofree char *cut = frames_cut(backtrace);
        lines_add(lines, "      %s", cut);
    }
}

static void add_stacks(GPtrArray *lines, const struct process *process, const struct view *view)
{
    g_autoptr(GPtrArray) rows = process_stacks(process, view->sort);
    unsigned shown = MIN(view->top ? view->top : DEFAULT_TOP, rows->len);
    struct tally rest = {};

    for (unsigned i = 0; i < rows->len; i++) {
        const struct row *row = rows->pdata[i];
        if (i < shown)
            add_stack(lines, process, row, i + 1);
        else
            tally_add(&rest, &row->tally);
    }
    if (shown < rows->len) {
        lines_add_blank(lines);
        lines_add(lines, "  %u more: %s in %s %s (-n shows more)", rows->len - shown,
                  words_bytes(rest.bytes).text, words_calls(rest.calls).text, unit_of(process));
    }
}

static void add_locations(GPtrArray *lines, const struct process *process, const struct view *view)
{
    g_autoptr(GPtrArray) locations =
        process_locations(process, view->by, view->cumulative, view->sort);
    g_autoptr(GString) line = g_string_new(nullptr);
    g_autofree char *heading = g_ascii_strup(by_names[view->by], -1);
    unsigned shown = MIN(view->top ? view->top : DEFAULT_LOCATIONS, locations->len);
    const struct tally *total = &process->total;
    struct tally rest = {};

    g_string_printf(line, LOCATION_COLUMNS, "BYTES", "SHARE",
                    process_counts_touches(process) ? "FAULTS" : "CALLS");
    if (total->calls.estimated)
        g_string_append_printf(line, INTERVAL_COLUMN,
                               process_counts_touches(process) ? "FAULTS (90%)" : "CALLS (90%)");
    lines_add_blank(lines);
    lines_add(lines, "%s  %s%s", line->str, heading,
              view->cumulative ? ", with all that it calls" : "");
    for (unsigned i = 0; i < shown; i++) {
        const struct location *location = locations->pdata[i];
        const struct tally *tally = &location->tally;
        g_autofree char *name = location_in_full(location);
        g_autofree char *share =
            g_strdup_printf("%.1f%%", 100 * tally_share(tally, total, view->sort));

        g_string_printf(line, LOCATION_COLUMNS, words_bytes(tally->bytes).text, share,
                        words_calls(tally->calls).text);
        if (total->calls.estimated)
            g_string_append_printf(line, INTERVAL_COLUMN, words_interval(tally->calls).text);
        lines_add(lines, "%s  %s", line->str, name);
    }
    for (unsigned i = shown; i < locations->len; i++)
        tally_add(&rest, &((struct location *)locations->pdata[i])->tally);
    // Cumulative rows overlap, so they have no sum.
    if (shown < locations->len && view->cumulative)
        lines_add(lines, "  %u more (-n shows more)", locations->len - shown);
    else if (shown < locations->len)
        lines_add(lines, "  %u more: %s in %s %s (-n shows more)", locations->len - shown,
                  words_bytes(rest.bytes).text, words_calls(rest.calls).text, unit_of(process));
}

static void add_reports(GPtrArray *lines, const Profile *profile, const struct view *view)
{
    unsigned count = view_process_count(view, profile), quiet = 0;

    for (unsigned i = 0; i < count; i++) {
        const struct process *process = profile->processes->pdata[i];
        bool has_calls = g_hash_table_size(process->sizes) || g_hash_table_size(process->stacks);
        if (!has_calls && !process->total.calls.estimated && !process->notices->len &&
            !process->oversize_calls.value && count > 1) {
            quiet++;
            continue;
        }
        lines_add_blank(lines);
        add_heading(lines, process, profile);
        if (has_calls && view->subject == SUBJECT_SIZES)
            lines_sizes(lines, process, profile->measures.by_class, WIDTH, G_MAXUINT);
        else if (has_calls && view->by == BY_STACK)
            add_stacks(lines, process, view);
        else if (has_calls)
            add_locations(lines, process, view);
    }
    if (quiet) {
        lines_add_blank(lines);
        lines_add(lines, "%u %s made no calls%s.", quiet, quiet == 1 ? "process" : "processes",
                  profile->measures.filtered ? " that pass the filter" : "");
    }
}

static void add_table(GPtrArray *lines, const Profile *profile, const struct view *view)
{
    unsigned all = profile->processes->len,
             shown = MIN(view->top ? view->top : DEFAULT_TABLE_ROWS, all);

    lines_processes(lines, profile, TABLE_WIDTH, 0, shown);
    if (shown < all)
        lines_add(lines, "%u more (-n shows more)", all - shown);
    for (unsigned i = 0; i < shown; i++) {
        const struct process *process = profile->processes->pdata[i];
        g_autofree char *prefix =
            g_strdup_printf("! %s (%d): ", process->about.comm, process->about.pid);
        lines_notices(lines, process->notices, prefix, TABLE_WIDTH);
    }
}

void view_text(FILE *out, const Profile *profile, const struct view *view)
{
    g_autoptr(GPtrArray) lines = lines_new();
    g_autofree char *summary = lines_summary(profile);
    struct amount lost[LOSS_COUNT];

    if (!view->is_first)
        lines_add_blank(lines);
    lines_add(lines, "%s   in %.1f s", summary, profile->seconds);
    profile_losses(profile, lost);
    for (enum loss loss = 1; loss < LOSS_COUNT; loss++)
        if (lost[loss].value > 0)
            lines_add(lines, "  %s: %s", loss_name(loss), loss_meaning(loss));
    lines_notices(lines, profile->notices, "note: ", WIDTH);
    if (view->subject == SUBJECT_PROCESSES)
        add_table(lines, profile, view);
    else if (profile->measures.live)
        leaks_report(lines, profile, view);
    else
        add_reports(lines, profile, view);
    lines_print(out, lines);
}
