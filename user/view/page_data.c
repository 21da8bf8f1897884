// A page can hold millions of frames, so stacks are lists of indices into `frames`, and those are
// lists of indices into `texts`. The rest is ordinary JSON. page/stacks.js reads the lists.
#include "view/html.h"

#include "base/scope.h"
#include "base/text.h"
#include "profile/arrange.h"
#include "profile/census.h"
#include "profile/trend.h"
#include "view/frames.h"
#include "view/json.h"
#include "view/words.h"

#include <math.h>

#define MOST_POINTS 200

// Numbers things, by their addresses, in the order in which they are first seen.
struct index {
    GHashTable *numbers;
    GPtrArray *items;
};

struct writer {
    FILE *out;
    struct index frames, texts;
    bool compares;
};

static unsigned number_of(struct index *index, const void *item)
{
    void *number;
    if (g_hash_table_lookup_extended(index->numbers, item, nullptr, &number))
        return GPOINTER_TO_UINT(number);
    g_hash_table_insert(index->numbers, (void *)item, GUINT_TO_POINTER(index->items->len));
    g_ptr_array_add(index->items, (void *)item);
    return index->items->len - 1;
}

// printf would take most of the time that a page takes.
static void write_number(FILE *out, char before, double value)
{
    char digits[24], *first = digits + sizeof(digits);
    uint64_t rest = value > 0 ? (uint64_t)(MIN(value, 0x1p63) + 0.5) : 0;

    do
        *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    *--first = before;
    fwrite_unlocked(first, 1, digits + sizeof(digits) - first, out);
}

static void write_text(struct writer *writer, char before, const char *text)
{
    write_number(writer->out, before, number_of(&writer->texts, text));
}

// JSON has a "<" only within strings, where "</script" would end the data.
static int write_without_tags(const char *text, size_t size, void *out)
{
    for (size_t i = 0; i < size; i++)
        if (text[i] == '<')
            fputs_unlocked("\\u003c", out);
        else
            fputc_unlocked(text[i], out);
    return 0;
}

static void write_json(FILE *out, const char *before, json_t *value, int flags)
{
    json_t *shown = value ? value : json_null();

    fputs(before, out);
    json_dump_callback(shown, write_without_tags, out, JSON_FLAGS | JSON_ENCODE_ANY | flags);
    json_decref(shown);
}

// An estimate is [value, below, above, margin]. In a sum, margins add as independent errors do.
static void write_amount(FILE *out, char before, struct amount amount, bool is_independent)
{
    double margin = amount_margin(amount), shared = is_independent ? 0 : margin;

    if (!amount.estimated) {
        write_number(out, before, amount.value);
        return;
    }
    fputc(before, out);
    write_number(out, '[', amount.value);
    write_number(out, ',', ceil(amount.under + shared));
    write_number(out, ',', ceil(amount.over + shared));
    write_number(out, ',', ceil(margin - shared));
    fputc(']', out);
}

static void write_amounts(FILE *out, const struct tally *tally, const struct holding *holding,
                          bool is_independent)
{
    for (enum weight weight = 0; weight < WEIGHT_COUNT; weight++)
        write_amount(out, weight ? ',' : '[', weigh(tally, holding, weight), is_independent);
    fputc(']', out);
}

// Each is [amounts, layer, least, most].
static void write_sizes(struct writer *writer, const struct process *process)
{
    g_autoptr(GPtrArray) rows = process_sizes(process);

    fputs(",\"sizes\":[", writer->out);
    pointers_each(struct row, row, rows) {
        fputs(row == rows->pdata[0] ? "[" : ",[", writer->out);
        write_amounts(writer->out, &row->tally, row->holding, true);
        write_text(writer, ',', layer_name(row->layer));
        write_number(writer->out, ',', (double)row->key);
        write_number(writer->out, ',', (double)row->max);
        fputc(']', writer->out);
    }
    fputc(']', writer->out);
}

// Each is [amounts, trend, cut, frame...], from the outermost frame inward.
static void write_stacks(struct writer *writer, const struct process *process)
{
    const char *opening = "[";

    fputs(",\"stacks\":[", writer->out);
    table_each(struct row, row, process->stacks) {
        const struct backtrace *backtrace = row->backtrace;
        enum trend trend = row->holding ? row->holding->verdict.trend : TREND_UNJUDGED;

        // Beside calls, first touches are a measure of another kind.
        if (row->layer == LAYER_TOUCH && !process_counts_touches(process))
            continue;
        fputs(opening, writer->out);
        opening = ",[";
        write_amounts(writer->out, &row->tally, row->holding, process->about.has_sampler);
        write_text(writer, ',', trend ? trend_name(trend) : nullptr);
        write_text(writer, ',', backtrace->cut ? loss_name(backtrace->cut) : nullptr);
        for (unsigned i = backtrace->depth; i--;)
            write_number(writer->out, ',', number_of(&writer->frames, backtrace->frames[i]));
        fputc(']', writer->out);
    }
    fputc(']', writer->out);
}

// Each is [function, function in brief, file, line, module, kind, whether it has a name].
static void write_frames(struct writer *writer)
{
    g_autoptr(GHashTable) briefs = g_hash_table_new(nullptr, nullptr);

    fputs(",\"frames\":[", writer->out);
    pointers_each(const struct frame, frame, writer->frames.items) {
        const char *brief = g_hash_table_lookup(briefs, frame->function);
        if (!brief) {
            g_autofree char *words = frame_in_brief(&(struct frame){.function = frame->function});
            brief = g_str_equal(words, frame->function) ? frame->function : text_name(words);
            g_hash_table_insert(briefs, (void *)frame->function, (void *)brief);
        }
        fputs(frame == writer->frames.items->pdata[0] ? "" : ",", writer->out);
        write_text(writer, '[', frame->function);
        write_text(writer, ',', brief);
        write_text(writer, ',', frame->file);
        write_number(writer->out, ',', frame->line);
        write_text(writer, ',', frame->module);
        write_text(writer, ',', frame_kind_name(frame->kind));
        write_number(writer->out, ',', frame->named || frame->file || !frame->module);
        fputc(']', writer->out);
    }
    fputc(']', writer->out);
}

static json_t *point(double seconds, double bytes)
{
    return json_pack("[oo]", json_of_real(seconds), json_of_whole(bytes));
}

static json_t *steps_of(const float series[HOLDING_STEPS], double seconds)
{
    json_t *points = json_array();
    for (int step = 0; step < HOLDING_STEPS; step++)
        json_array_append_new(points, point(seconds * (step + 1) / HOLDING_STEPS, series[step]));
    return points;
}

// No closer together than a chart can show.
static json_t *points_of(const GArray *readings)
{
    const struct rss_reading *first = (void *)readings->data, *last = first + readings->len - 1;
    int64_t due = first->timestamp_us, step = (last->timestamp_us - due) / MOST_POINTS;
    json_t *points = json_array();

    array_each(struct rss_reading, reading, readings) {
        if (reading->timestamp_us < due && reading != last)
            continue;
        double seconds = (double)(reading->timestamp_us - first->timestamp_us) / G_USEC_PER_SEC;
        json_array_append_new(points, point(seconds, (double)reading->rss));
        due = reading->timestamp_us + step;
    }
    return points;
}

static json_t *memory_over_time(const struct process *process)
{
    const struct about *about = &process->about;
    const struct heap *heap = process->heap;

    if (heap && heap->has_history)
        return json_pack(
            "{soso*}", "live heap", steps_of(heap->total.history, heap->seconds), "anonymous RSS",
            heap->lacks_members ? nullptr : steps_of(heap->anonymous_rss, heap->seconds));
    if (process->readings && process->readings->len > 1)
        return json_pack("{so}", "RSS", points_of(process->readings));
    if (process->members || about->rss < 0 || isnan(about->rss_growth))
        return nullptr;
    // It was read at the start and at the end.
    double first = fmax(0, (double)about->rss - about->rss_growth * process->seconds / 60);
    return json_pack("{s[oo]}", "RSS", point(0, first),
                     point(process->seconds, (double)about->rss));
}

static json_t *tables_of(const Census *census)
{
    json_t *tables = json_object();

    for (enum census_table table = 0; census && table < TABLE_COUNT; table++) {
        if (!census->tables[table] || table > TABLE_WASTE)
            continue;
        json_t *rows = json_array();
        pointers_each(struct census_row, row, census->tables[table]) {
            json_t *object = json_of_census_row(row, ALL_FIGURES);
            json_put(object, "meaning", json_string(row->meaning));
            json_array_append_new(rows, object);
        }
        json_put(tables, census_table_names[table], rows);
    }
    return tables;
}

static json_t *describe(const struct process *process, enum group group, const Census *census)
{
    json_t *object = json_of_process(process, group);

    json_put(object, "runtime", json_string(words_runtime(process)));
    json_put(object, "tables", tables_of(census));
    json_put(object, "notices", json_of_notices(process->notices));
    return object;
}

static void write_processes(struct writer *writer, const Profile *profile)
{
    pointers_each(struct process, process, profile->processes) {
        const struct holding *held = process->heap ? &process->heap->total : nullptr;
        // These are only the holders that grew, so two runs' cannot be compared.
        json_t *object =
            describe(process, profile->group, writer->compares ? nullptr : process->holders);

        json_object_update_new(object,
                               json_pack("{sisssoso*}", "weights", (int)process_weights(process),
                                         "method", words_source(process), "overhead_pct",
                                         json_of_real(process_overhead_pct(process)), "memory",
                                         memory_over_time(process)));
        if (process_counts_touches(process))
            json_put(object, "counts_touches", json_true());
        write_json(writer->out, process == profile->processes->pdata[0] ? "{" : ",{", object,
                   JSON_EMBED);
        fputs(",\"amounts\":", writer->out);
        write_amounts(writer->out, &process->total, held, true);
        write_sizes(writer, process);
        write_stacks(writer, process);
        fputc('}', writer->out);
    }
}

static json_t *describe_censuses(const GPtrArray *censuses)
{
    json_t *list = json_array();

    for (unsigned i = 0; censuses && i < censuses->len; i++) {
        const Census *census = censuses->pdata[i];
        struct process process = {.about = census->about, .notices = census->notices};
        json_array_append_new(list, describe(&process, GROUP_PROCESS, census));
    }
    return list;
}

static json_t *describe_run(const Profile *profile)
{
    g_autofree char *method = words_method(profile);
    json_t *run = json_of_period(profile->seconds, profile->timestamp_us), *losses = json_array();
    struct amount lost[LOSS_COUNT];

    profile_losses(profile, lost);
    for (enum loss loss = 1; loss < LOSS_COUNT; loss++)
        if (lost[loss].value > 0)
            json_array_append_new(
                losses, json_sprintf("%s %s", words_calls(lost[loss]).text, loss_meaning(loss)));
    json_object_update_new(run, json_pack("{sssssoso}", "method", method, "duration",
                                          words_time(profile->seconds).text, "losses", losses,
                                          "notices", json_of_notices(profile->notices)));
    return run;
}

static void write_side(struct writer *writer, const Profile *profile, const GPtrArray *censuses)
{
    write_json(writer->out, "{\"run\":", describe_run(profile), 0);
    write_json(writer->out, ",\"censuses\":", describe_censuses(censuses), 0);
    fputs(",\"processes\":[", writer->out);
    if (!censuses)
        write_processes(writer, profile);
    fputs("]}", writer->out);
}

void page_write_data(FILE *out, const struct page *page)
{
    g_autoptr(GHashTable) frame_numbers = g_hash_table_new(nullptr, nullptr);
    g_autoptr(GHashTable) text_numbers = g_hash_table_new(nullptr, nullptr);
    g_autoptr(GPtrArray) frames = g_ptr_array_new();
    g_autoptr(GPtrArray) texts = g_ptr_array_new();
    struct writer writer = {out, {frame_numbers, frames}, {text_numbers, texts}, page->base};

    fprintf(out, "{\"weight\":%d,\"sides\":[", page->weight);
    write_side(&writer, page->profile, page->censuses);
    if (page->base) {
        fputc(',', out);
        write_side(&writer, page->base, page->base_censuses);
    }
    fputc(']', out);
    write_frames(&writer);
    fputs(",\"texts\":[", out);
    for (unsigned i = 0; i < texts->len; i++)
        write_json(out, i ? "," : "", json_string(texts->pdata[i]), 0);
    fputs("]}", out);
}
