#include "view/view.h"

#include "base/scope.h"
#include "view/lines.h"
#include "view/words.h"

#include <inttypes.h>
#include <string.h>

#define WIDTH 100
#define TABLE_WIDTH 120
#define DEFAULT_TOP 10
#define DEFAULT_TABLE_ROWS 40

static void add_heading(GPtrArray *lines, const struct process *process, const Profile *profile)
{
    const struct about *about = &process->about;
    const struct tally *total = &process->total;
    g_autofree char *name = words_name(process, profile->group);
    g_autofree const char **names = words_allocators(process);
    g_autofree char *allocators = g_strjoinv(", ", (char **)names);
    g_autoptr(GString) line = g_string_new(name);

    if (!process->members)
        g_string_append_printf(line, "  pid %d", about->pid);
    if (about->container && profile->group != GROUP_CONTAINER)
        g_string_append_printf(line, "  in %s", about->container);
    g_string_append_printf(line, "  %s", *allocators ? allocators : "not covered");
    if (about->rss >= 0)
        g_string_append_printf(line, "  RSS %s", format_bytes((double)about->rss).text);
    lines_add(lines, "%s%s", line->str, about->ended ? "  (ended)" : "");

    g_string_printf(line, "  %s calls", words_calls(total->calls).text);
    if (total->calls.estimated)
        g_string_append_printf(line, " (90%%: %s)", words_interval(total->calls).text);
    g_string_append_printf(line, ", %s requested", words_bytes(total->bytes).text);
    if (process->oversize_calls.value > 0)
        g_string_append_printf(line, ", %s impossible sizes",
                               words_calls(process->oversize_calls).text);
    if (process_is_measured(process))
        lines_add(lines, "%s; %s, cost %.1f%%", line->str,
                  total->calls.estimated ? "estimated from windows" : "exact",
                  process_overhead_pct(process));
    lines_notices(lines, process->notices, "  note: ", WIDTH);
}

static void add_stack(GPtrArray *lines, const struct process *process, const struct row *row,
                      unsigned rank)
{
    const struct backtrace *backtrace = row->backtrace;
    const struct tally *tally = &row->tally;
    struct figure interval = words_interval(tally->calls);

    lines_add(lines, "%s", "");
    lines_add(lines, "  #%u  %s (%.1f%%) in %s calls%s%s%s, %s", rank,
              words_bytes(tally->bytes).text,
              100 * tally->bytes.value / MAX(process->total.bytes.value, 1),
              words_calls(tally->calls).text, *interval.text ? " (90%: " : "", interval.text,
              *interval.text ? ")" : "", layer_name(row->layer));
    for (unsigned i = 0; i < backtrace->depth; i++) {
        const struct frame *frame = backtrace->frames[i];
        const char *slash = frame->module ? strrchr(frame->module, '/') : NULL;
        if (frame->named && frame->module)
            lines_add(lines, "      %s+0x%" PRIx64 "  [%s]", frame->function, frame->displacement,
                      slash ? slash + 1 : frame->module);
        else
            lines_add(lines, "      %s", frame->function);
    }
    if (backtrace->cut)
        lines_add(lines, "      [cut short: %s]", loss_name(backtrace->cut));
}

static void add_stacks(GPtrArray *lines, const struct process *process, const struct view *view)
{
    g_autoptr(GPtrArray) rows = process_stacks(process, view->sort);
    unsigned shown = MIN(view->top ? view->top : DEFAULT_TOP, rows->len);
    struct tally rest = {0};

    for (unsigned i = 0; i < rows->len; i++) {
        const struct row *row = rows->pdata[i];
        if (i < shown)
            add_stack(lines, process, row, i + 1);
        else
            tally_add(&rest, &row->tally);
    }
    if (shown < rows->len) {
        lines_add(lines, "%s", "");
        lines_add(lines, "  %u more stacks: %s in %s calls (-n shows more)", rows->len - shown,
                  words_bytes(rest.bytes).text, words_calls(rest.calls).text);
    }
}

static void add_reports(GPtrArray *lines, const Profile *profile, const struct view *view)
{
    unsigned count = view_process_count(view, profile), quiet = 0;

    for (unsigned i = 0; i < count; i++) {
        const struct process *process = profile->processes->pdata[i];
        bool has_calls = g_hash_table_size(process->sizes);
        if (!has_calls && !process->notices->len && !process->oversize_calls.value && count > 1) {
            quiet++;
            continue;
        }
        lines_add(lines, "%s", "");
        add_heading(lines, process, profile);
        if (has_calls && view->subject == SUBJECT_SIZES)
            lines_sizes(lines, process, profile->measures.by_class, WIDTH, G_MAXUINT);
        else if (has_calls)
            add_stacks(lines, process, view);
    }
    if (quiet) {
        lines_add(lines, "%s", "");
        lines_add(lines, "%u %s made no calls.", quiet, quiet == 1 ? "process" : "processes");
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
        lines_add(lines, "%s", "");
    lines_add(lines, "%s   in %.1f s", summary, profile->seconds);
    profile_losses(profile, lost);
    for (enum loss loss = 1; loss < LOSS_COUNT; loss++)
        if (lost[loss].value > 0)
            lines_add(lines, "  %s: %s", loss_name(loss), loss_meaning(loss));
    lines_notices(lines, profile->notices, "note: ", WIDTH);
    if (view->subject == SUBJECT_PROCESSES)
        add_table(lines, profile, view);
    else
        add_reports(lines, profile, view);
    pointers_each(char, line, lines)
        fprintf(out, "%s\n", line);
}
