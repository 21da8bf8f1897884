// A profile as CSV.
#include "view/view.h"

#include "base/scope.h"
#include "profile/trend.h"
#include "view/csv.h"
#include "view/frames.h"
#include "view/words.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const char *const subject_columns[] = {
    [SUBJECT_PROCESSES] =
        "allocators,rss_bytes,rss_growth_bytes_per_min,memory_limit_bytes,oversize_calls",
    [SUBJECT_SIZES] = "layer,min,max,usable_bytes,wasted_bytes",
    [SUBJECT_STACKS] = "layer,complete,frames",
};

#define LOCATION_COLUMNS "function,file,line,module,kind,layers"
#define FILTER_COLUMNS ",left_out_calls,left_out_bytes"
#define LIVE_COLUMNS                                                                               \
    ",live_blocks,live_blocks_low,live_blocks_high,live_bytes,live_bytes_low,live_bytes_high"
#define LEAK_COLUMNS                                                                               \
    ",peak_bytes,peak_bytes_low,peak_bytes_high,trend,growth_bytes_per_min,growth_bytes_per_min_"  \
    "low,growth_bytes_per_min_high,temporary_calls"

struct line {
    FILE *out;
    const Profile *profile;
    const struct process *process;
    const char *timestamp, *caveats;
    bool has_levels;
};

static void put_weight(const struct line *line, const struct tally *tally,
                       const struct holding *holding, enum weight weight)
{
    bool is_known = (tally || holding) && !(line->process->about.unmeasured & WEIGHT_BIT(weight));
    struct amount amount = is_known ? weigh(tally, holding, weight) : amount_exact(0);

    csv_put_amount(line->out, is_known ? &amount : nullptr);
}

static void start_line(const struct line *line, const struct tally *tally)
{
    const struct about *about = &line->process->about;
    enum group group = line->profile->group;

    fprintf(line->out, "%s,%.3f", line->timestamp, line->profile->seconds);
    csv_put_number(line->out, group == GROUP_PROCESS && about->pid, about->pid);
    csv_put_text(line->out, group == GROUP_CONTAINER ? nullptr : about->comm);
    csv_put_text(line->out, about->container);
    fprintf(line->out, ",%s,", process_method(line->process));
    if (!about->imported)
        fprintf(line->out, "%.3f", process_overhead_pct(line->process));
    put_weight(line, tally, nullptr, WEIGHT_CALLS);
    put_weight(line, tally, nullptr, WEIGHT_BYTES);
    fputs(line->caveats, line->out);
}

static void put_verdict(const struct line *line, const struct holding *holding)
{
    csv_put_amount(line->out, holding ? &holding->peak_bytes : nullptr);
    csv_put_text(line->out, holding ? trend_name(holding->verdict.trend) : nullptr);
    csv_put_amount(line->out, holding_grows(holding) ? &holding->verdict.rate : nullptr);
    csv_put_number(line->out, holding && line->process->heap->has_temporaries,
                   holding ? holding->temporary_calls.value : 0);
}

static void end_line(const struct line *line, const struct holding *holding)
{
    const struct process *process = line->process;

    if (line->profile->measures.filtered) {
        csv_put_number(line->out, process_is_measured(process), process->left_out.calls.value);
        csv_put_number(line->out, process_is_measured(process), process->left_out.bytes.value);
    }
    if (line->has_levels) {
        put_weight(line, nullptr, holding, WEIGHT_BLOCKS);
        put_weight(line, nullptr, holding, WEIGHT_LIVE);
    }
    if (line->profile->measures.live)
        put_verdict(line, holding);
    fputc('\n', line->out);
}

static void write_process(const struct line *line)
{
    const struct process *process = line->process;

    start_line(line, process_is_measured(process) ? &process->total : nullptr);
    csv_put_layers(line->out, process->about.layers);
    csv_put_number(line->out, process->about.rss >= 0, (double)process->about.rss);
    csv_put_number(line->out, !isnan(process->about.rss_growth), round(process->about.rss_growth));
    csv_put_number(line->out, process->about.memory_limit, (double)process->about.memory_limit);
    csv_put_number(line->out, process_is_measured(process), process->oversize_calls.value);
    end_line(line, process->heap ? &process->heap->total : nullptr);
}

static void write_sizes(const struct line *line)
{
    g_autoptr(GPtrArray) rows = process_sizes(line->process);

    pointers_each(struct row, row, rows) {
        bool has_class = line->profile->measures.by_class && layer_has_classes(row->layer);
        start_line(line, &row->tally);
        fprintf(line->out, ",%s,%" PRIu64 ",%" PRIu64, layer_name(row->layer), row->key, row->max);
        csv_put_number(line->out, has_class, row->tally.usable.value);
        csv_put_number(line->out, has_class, tally_waste(&row->tally).value);
        end_line(line, row->holding);
    }
}

static void write_stacks(const struct line *line, const struct view *view)
{
    g_autoptr(GPtrArray) rows = process_stacks(line->process, view->sort);
    g_autoptr(GHashTable) known = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);

    for (unsigned i = 0; i < view_stack_count(view, rows->len); i++) {
        const struct row *row = rows->pdata[i];
        g_autofree char *frames = frames_joined(row->backtrace, known);
        start_line(line, &row->tally);
        fprintf(line->out, ",%s,%s", layer_name(row->layer),
                row->backtrace->cut ? "false" : "true");
        csv_put_text(line->out, frames);
        end_line(line, row->holding);
    }
}

static void write_locations(const struct line *line, const struct view *view)
{
    g_autoptr(GPtrArray) locations =
        process_locations(line->process, view->by, view->cumulative, view->sort);

    for (unsigned i = 0; i < view_stack_count(view, locations->len); i++) {
        const struct location *location = locations->pdata[i];
        start_line(line, &location->tally);
        csv_put_text(line->out, location->function);
        csv_put_text(line->out, location->file);
        csv_put_number(line->out, location->line, location->line);
        csv_put_text(line->out, location->module);
        csv_put_text(line->out, frame_kind_name(location->kind));
        csv_put_layers(line->out, location->layers);
        end_line(line, location->holding);
    }
}

static const char *columns_of(const struct view *view)
{
    return view->by == BY_STACK ? subject_columns[view->subject] : LOCATION_COLUMNS;
}

// For a process with no rows.
static void write_caveats(const struct line *line, const struct view *view)
{
    bool has_caveats = line->process->notices->len;

    for (enum loss loss = 1; loss < LOSS_COUNT; loss++)
        has_caveats |= line->process->lost[loss].value > 0;
    if (!has_caveats)
        return;
    start_line(line, nullptr);
    for (const char *column = columns_of(view); column; column = strchr(column + 1, ','))
        fputc(',', line->out);
    end_line(line, nullptr);
}

void view_csv(FILE *out, const Profile *profile, const struct view *view)
{
    g_autofree char *timestamp = words_timestamp(profile->timestamp_us);
    bool has_levels =
        view->subject != SUBJECT_STACKS || profile->measures.live || profile_is_imported(profile);

    if (view->is_first)
        fprintf(out,
                "timestamp,duration_s,pid,comm,container,method,overhead_pct,calls,calls_low,"
                "calls_high,bytes,bytes_low,bytes_high,lost,notices,%s%s%s%s\n",
                columns_of(view), profile->measures.filtered ? FILTER_COLUMNS : "",
                has_levels ? LIVE_COLUMNS : "", profile->measures.live ? LEAK_COLUMNS : "");
    for (unsigned i = 0; i < view_process_count(view, profile); i++) {
        g_autofree char *text = csv_caveats(profile, profile->processes->pdata[i]);
        struct line line = {out,       profile, profile->processes->pdata[i],
                            timestamp, text,    has_levels};
        if (view->subject == SUBJECT_PROCESSES)
            write_process(&line);
        else if (!g_hash_table_size(view->subject == SUBJECT_SIZES ? line.process->sizes
                                                                   : line.process->stacks))
            write_caveats(&line, view);
        else if (view->subject == SUBJECT_SIZES)
            write_sizes(&line);
        else if (view->by == BY_STACK)
            write_stacks(&line, view);
        else
            write_locations(&line, view);
    }
}
