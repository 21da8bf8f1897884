#include "view/metrics.h"

#include "base/scope.h"

#include <inttypes.h>
#include <math.h>

// Sizes are counted by powers of two, so each of these ends a row.
static const uint64_t bucket_ends[] = {15,   31,    63,    127,    255,     511,     1023,
                                       4095, 16383, 65535, 262143, 1048575, 16777215};

// One metric of one series.
struct sink {
    FILE *out;
    const char *name;
    const char *labels;
};

// `more` is empty, or labels with a comma before them.
static void put_part(const struct sink *sink, const char *suffix, const char *more, double value)
{
    fprintf(sink->out, "heapsnoop_%s%s{%s%s} ", sink->name, suffix, sink->labels, more);
    if (value == floor(value) && value < 0x1p63)
        fprintf(sink->out, "%" PRId64 "\n", (int64_t)value);
    else
        fprintf(sink->out, "%.15g\n", value);
}

static void put(const struct sink *sink, double value)
{
    put_part(sink, "", "", value);
}

// Only for words of our own, which need no escapes.
static void put_with(const struct sink *sink, const char *label, const char *word, double value)
{
    g_autofree char *more = g_strdup_printf(",%s=\"%s\"", label, word);
    put_part(sink, "", more, value);
}

static void put_bounds(const struct sink *sink, bool is_estimate, struct bounds bounds)
{
    if (!is_estimate)
        return;
    put_with(sink, "bound", "low", floor(bounds.low));
    put_with(sink, "bound", "high", ceil(bounds.high));
}

static void put_calls(const struct sink *sink, const struct series *series)
{
    if (process_is_measured(series->sum))
        put(sink, round(series->sum->total.calls.value));
}

static void put_bytes(const struct sink *sink, const struct series *series)
{
    if (process_is_measured(series->sum))
        put(sink, round(series->sum->total.bytes.value));
}

static void put_bounds_of_calls(const struct sink *sink, const struct series *series)
{
    put_bounds(sink, series->sum->total.calls.estimated, series->calls);
}

static void put_bounds_of_bytes(const struct sink *sink, const struct series *series)
{
    put_bounds(sink, series->sum->total.bytes.estimated, series->bytes);
}

static void put_sizes(const struct sink *sink, const struct series *series)
{
    double in_bucket[G_N_ELEMENTS(bucket_ends) + 1] = {}, calls = 0, bytes = 0;

    if (!g_hash_table_size(series->sum->sizes))
        return;
    // Rounded first, so that the order of the rows cannot make a sum fall.
    table_each(struct row, row, series->sum->sizes) {
        size_t bucket = 0;
        while (bucket < G_N_ELEMENTS(bucket_ends) && row->max > bucket_ends[bucket])
            bucket++;
        in_bucket[bucket] += round(row->tally.calls.value);
        bytes += round(row->tally.bytes.value);
    }
    for (size_t bucket = 0; bucket < G_N_ELEMENTS(in_bucket); bucket++) {
        char end[32] = ",le=\"+Inf\"";
        if (bucket < G_N_ELEMENTS(bucket_ends))
            g_snprintf(end, sizeof(end), ",le=\"%" PRIu64 "\"", bucket_ends[bucket]);
        put_part(sink, "_bucket", end, calls += in_bucket[bucket]);
    }
    put_part(sink, "_sum", "", bytes);
    put_part(sink, "_count", "", calls);
}

static void put_processes(const struct sink *sink, const struct series *series)
{
    put(sink, series->processes);
}

static void put_rss(const struct sink *sink, const struct series *series)
{
    if (series->sum->about.rss >= 0)
        put(sink, (double)series->sum->about.rss);
}

static void put_limit(const struct sink *sink, const struct series *series)
{
    if (series->sum->about.memory_limit)
        put(sink, (double)series->sum->about.memory_limit);
}

static void put_room(const struct sink *sink, const struct series *series)
{
    if (series->sum->about.has_room)
        put(sink, (double)series->sum->about.memory_room);
}

static void put_followed(const struct sink *sink, const struct series *series)
{
    if (series->followed)
        put(sink, series->followed);
}

static void put_live_bytes(const struct sink *sink, const struct series *series)
{
    if (series->followed)
        put(sink, round(series->sum->heap->total.bytes.value));
}

static void put_bounds_of_live(const struct sink *sink, const struct series *series)
{
    struct amount bytes = series->followed ? series->sum->heap->total.bytes : amount_exact(0);
    put_bounds(sink, bytes.estimated, (struct bounds){amount_low(bytes), amount_high(bytes)});
}

static void put_cost(const struct sink *sink, const struct series *series)
{
    put(sink, series->sum->cost_ns / 1e9);
}

static void put_watched(const struct sink *sink, const struct series *series)
{
    put(sink, series->sum->seconds);
}

static void put_losses(const struct sink *sink, const struct series *series)
{
    for (enum loss loss = 1; loss < LOSS_COUNT; loss++)
        if (series->sum->lost[loss].value > 0)
            put_with(sink, "reason", loss_name(loss), round(series->sum->lost[loss].value));
}

static void put_notices(const struct sink *sink, const struct series *series)
{
    g_autoptr(GPtrArray) codes = g_ptr_array_new();

    array_each(struct notice, notice, series->sum->notices) {
        if (!g_ptr_array_find(codes, notice->code, nullptr))
            put_with(sink, "code", notice->code, 1);
        g_ptr_array_add(codes, (void *)notice->code);
    }
}

static const struct metric {
    const char *name, *type;
    void (*put)(const struct sink *sink, const struct series *series);
    const char *help;
    bool is_of_run_too;
} metrics[] = {
    {"calls_total", "counter", put_calls, "Requests for memory.", false},
    {"calls_bound_total", "counter", put_bounds_of_calls,
     "Bounds of heapsnoop_calls_total, where it is an estimate.", false},
    {"allocated_bytes_total", "counter", put_bytes, "Bytes requested.", false},
    {"allocated_bytes_bound_total", "counter", put_bounds_of_bytes,
     "Bounds of heapsnoop_allocated_bytes_total, where it is an estimate.", false},
    {"size_bytes", "histogram", put_sizes, "Sizes of requests.", false},
    {"processes", "gauge", put_processes, "Processes that are running.", false},
    {"rss_bytes", "gauge", put_rss, "The sum of their resident memory.", false},
    {"memory_limit_bytes", "gauge", put_limit, "The limit of their cgroup.", false},
    {"memory_room_bytes", "gauge", put_room, "What their cgroup can still take before a limit.",
     false},
    {"followed_processes", "gauge", put_followed, "Processes whose live heap is known.", false},
    {"live_bytes", "gauge", put_live_bytes, "Bytes that those have allocated and not freed.",
     false},
    {"live_bound_bytes", "gauge", put_bounds_of_live,
     "Bounds of heapsnoop_live_bytes, where it is an estimate.", false},
    {"cost_seconds_total", "counter", put_cost, "CPU time that probes took from the processes.",
     false},
    {"watched_seconds_total", "counter", put_watched,
     "The sum of the times for which the processes were watched.", false},
    {"lost_total", "counter", put_losses, "What went unrecorded.", true},
    {"notice", "gauge", put_notices, "1 while a notice stands.", true},
};

// Names are printable, so they have no newlines.
static char *escaped(const char *name)
{
    GString *text = g_string_new(name);
    g_string_replace(text, "\\", "\\\\", 0);
    g_string_replace(text, "\"", "\\\"", 0);
    return g_string_free(text, false);
}

static char *labels_of(const struct about *about)
{
    g_autofree char *container = escaped(about->container), *comm = escaped(about->comm);
    return g_strdup_printf("container=\"%s\",comm=\"%s\"", container, comm);
}

static void put_heading(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP heapsnoop_%s %s\n# TYPE heapsnoop_%s %s\n", name, help, name, type);
}

void view_metrics(FILE *out, const Totals *totals)
{
    g_autoptr(GPtrArray) labels = g_ptr_array_new_with_free_func(g_free);
    struct process run = {.notices = totals->profile->notices};

    memcpy(run.lost, totals->profile->lost, sizeof(run.lost));
    pointers_each(struct series, series, totals->series)
        g_ptr_array_add(labels, labels_of(&series->sum->about));
    for (const struct metric *metric = metrics; metric < metrics + G_N_ELEMENTS(metrics);
         metric++) {
        put_heading(out, metric->name, metric->type, metric->help);
        for (unsigned i = 0; i < labels->len; i++)
            metric->put(&(struct sink){out, metric->name, labels->pdata[i]},
                        totals->series->pdata[i]);
        if (metric->is_of_run_too)
            metric->put(&(struct sink){out, metric->name, "scope=\"run\""},
                        &(struct series){.sum = &run});
    }
    put_heading(out, "budget_ratio", "gauge", "The share of a CPU that probes may take, or 0.");
    fprintf(out, "heapsnoop_budget_ratio %g\n", totals->profile->budget_pct / 100);
    put_heading(out, "build_info", "gauge", "The version of heapsnoop.");
    fputs("heapsnoop_build_info{version=\"" VERSION "\"} 1\n", out);
}
