// From our own messages in a file to the profile model. No figure is trusted.
#include "pprof/record.h"

#include "base/text.h"
#include "profile/trend.h"
#include "profile/weight.h"

#include <math.h>

// Beyond any run, and low enough that sums and products do not overflow.
#define MOST 1e36
#define MOST_BYTES (1LL << 48)
#define MOST_SECONDS 1e10

#define AMOUNT(message, field) amount_from((message)->field, (message)->n_##field)
#define NAME(message, field) ((message)->n_##field ? text_name((message)->field[0]) : nullptr)
#define READ_SERIES(series, message, field)                                                        \
    read_series(series, (message)->field, (message)->n_##field)

static double bounded(double number, double least, double most)
{
    return isnan(number) ? 0 : CLAMP(number, least, most);
}

static struct amount amount_from(const double *numbers, size_t count)
{
    double all[5] = {};

    for (size_t i = 0; i < MIN(count, G_N_ELEMENTS(all)); i++)
        all[i] = bounded(numbers[i], -MOST, MOST);
    return (struct amount){all[0], fmax(all[2], 0), all[3], all[4], all[1] != 0};
}

static void read_series(float series[HOLDING_STEPS], const float *numbers, size_t count)
{
    for (size_t i = 0; i < MIN(count, HOLDING_STEPS); i++)
        series[i] = (float)bounded(numbers[i], -0x1p50, 0x1p50);
}

static void note_unknown(Profile *profile, const char *what, const char *name, const char *outcome)
{
    notices_printf(
        profile->notices, "newer_file",
        "the %s '%.60s' is unknown to this release, and is %s; a newer heapsnoop shows it", what,
        name, outcome);
}

enum layer record_layer(const char *name, Profile *profile)
{
    for (enum layer layer = 0; layer < LAYER_COUNT; layer++)
        if (g_str_equal(name, layer_name(layer)))
            return layer;
    note_unknown(profile, "layer", name, "shown as malloc");
    return LAYER_MALLOC;
}

enum loss record_loss(const char *name, Profile *profile)
{
    for (enum loss loss = 1; loss < LOSS_COUNT; loss++)
        if (g_str_equal(name, loss_name(loss)))
            return loss;
    note_unknown(profile, "loss", name, "not counted");
    return LOSS_NONE;
}

enum frame_kind record_frame_kind(const char *name, Profile *profile)
{
    for (enum frame_kind kind = 0; frame_kind_name(kind); kind++)
        if (g_str_equal(name, frame_kind_name(kind)))
            return kind;
    note_unknown(profile, "kind of frame", name, "shown as native");
    return FRAME_NATIVE;
}

// -1 if it is not among them.
static int index_of(const char *name, const char *const *names, int count, Profile *profile)
{
    for (int i = 0; i < count; i++)
        if (g_str_equal(name, names[i]))
            return i;
    note_unknown(profile, "table or figure", name, "left out");
    return -1;
}

static void read_losses(struct amount *lost, Pb__Loss **losses, size_t count, Profile *profile)
{
    for (size_t i = 0; i < count; i++) {
        enum loss loss = record_loss(losses[i]->name, profile);
        if (loss)
            lost[loss] = AMOUNT(losses[i], count);
    }
}

static void read_notices(GArray *all, Pb__Notice **notices, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        // CSV writes a code as it is.
        g_strcanon(notices[i]->code, G_CSET_a_2_z G_CSET_DIGITS, '_');
        notices_add(all, notices[i]->code, notices[i]->message);
    }
}

static struct tally tally_from(const Pb__Tally *message)
{
    if (!message)
        return (struct tally){};
    return (struct tally){AMOUNT(message, calls), AMOUNT(message, bytes), AMOUNT(message, usable)};
}

static struct holding holding_from(const Pb__Holding *message)
{
    struct holding holding = {
        .blocks = AMOUNT(message, blocks),
        .bytes = AMOUNT(message, bytes),
        .peak_bytes = AMOUNT(message, peak_bytes),
        .temporary_calls = AMOUNT(message, temporary_calls),
        .allocated_bytes = AMOUNT(message, allocated_bytes),
        .young_blocks = message->young_blocks,
        .verdict = {.has_surviving = message->has_surviving,
                    .surviving = AMOUNT(message, surviving),
                    .rate = AMOUNT(message, rate)},
    };

    READ_SERIES(holding.born, message, born);
    READ_SERIES(holding.history, message, history);
    for (enum trend trend = TREND_CHURN; trend <= TREND_GROWING; trend++)
        if (g_str_equal(message->trend, trend_name(trend)))
            holding.verdict.trend = trend;
    return holding;
}

struct row *record_read_row(const Pb__Row *message, uint64_t key, GHashTable *rows,
                            Profile *profile)
{
    struct row *row = rows_get(rows, record_layer(message->layer, profile), key);
    struct tally tally = tally_from(message->tally);

    row->max = message->max;
    tally_add(&row->tally, &tally);
    if (message->holding) {
        struct holding holding = holding_from(message->holding);
        holding_merge(&row->holding, &holding);
    }
    return row;
}

static struct heap *heap_from(const Pb__Heap *message)
{
    struct heap *heap = g_new0(struct heap, 1);

    if (message->total)
        heap->total = holding_from(message->total);
    heap->seconds = bounded(message->seconds, 0, MOST_SECONDS);
    heap->has_history = message->has_history;
    heap->has_temporaries = message->has_temporaries;
    for (size_t i = 0; i < message->n_lifetimes; i++)
        amount_add(&heap->lifetimes[MIN(message->lifetimes[i]->power, LIFETIME_ROWS - 1)],
                   AMOUNT(message->lifetimes[i], blocks));
    READ_SERIES(heap->anonymous_rss, message, anonymous_rss);
    heap->file_rss = CLAMP(message->file_rss, -1, MOST_BYTES);
    heap->has_ended = message->has_ended;
    heap->followed = message->followed;
    heap->growing = message->growing;
    return heap;
}

static struct about about_from(const Pb__About *message, Profile *profile)
{
    static const Pb__About nobody = PB__ABOUT__INIT;

    message = message ? message : &nobody;
    struct about about = {
        .id = message->id,
        .pid = message->pid,
        .ns_pid = message->ns_pid,
        .start_time = message->start_time,
        .comm = text_name(message->comm),
        .container = NAME(message, container),
        .runtime = NAME(message, runtime),
        .has_sampler = message->has_sampler,
        .ended = message->ended,
        .rss = CLAMP(message->rss, -1, MOST_BYTES),
        .rss_growth = message->n_rss_growth ? bounded(*message->rss_growth, -MOST, MOST) : NAN,
        .memory_limit = message->memory_limit,
        .has_room = message->has_room,
        .memory_room = message->memory_room,
        .seconds_to_limit = AMOUNT(message, seconds_to_limit),
        .imported = message->imported,
        .run = text_name(message->run),
        .origin = message->imported ? nullptr : text_name(message->origin),
    };
    for (size_t i = 0; i < message->n_layers; i++)
        about.layers |= LAYER_BIT(record_layer(message->layers[i], profile));
    for (size_t i = 0; i < MIN(message->n_recent_rss, TREND_POINTS); i++)
        about.recent_rss[i] = CLAMP(message->recent_rss[i], 0, MOST_BYTES);
    for (size_t i = 0; i < message->n_unmeasured_weights; i++) {
        int weight = index_of(message->unmeasured_weights[i], weight_names, WEIGHT_COUNT, profile);
        about.unmeasured |= weight < 0 ? 0 : WEIGHT_BIT(weight);
    }
    return about;
}

static void read_entry(Census *census, enum census_table table, const Pb__Entry *entry,
                       Profile *profile)
{
    bool needs_kind = table == TABLE_HOLDERS || table == TABLE_WASTE;
    const char *kind = entry->n_kind ? *entry->kind : needs_kind ? "" : nullptr;
    struct census_row *row = census_row(census, table, kind, entry->name);

    row->type = NAME(entry, type);
    row->value = NAME(entry, value);
    row->meaning = NAME(entry, meaning);
    for (size_t i = 0; i < entry->n_figures; i++) {
        int of = index_of(entry->figures[i]->name, census_figure_names, FIGURE_COUNT, profile);
        if (of >= 0)
            row->of[of] = CLAMP(entry->figures[i]->value, -MOST_BYTES, MOST_BYTES);
    }
}

static Census *census_from(const Pb__Census *message, Profile *profile)
{
    struct about about = about_from(message->about, profile);
    Census *census = census_new(&about);

    // Only the distance between two matters, and files can come from different boots.
    census->time = profile->timestamp_us * 1000;
    census->anonymous = message->n_anonymous ? *message->anonymous : UNMEASURED;
    census->swapped = message->swapped;
    census->torn = CLAMP(message->torn, 0, MOST_BYTES);
    census->coverage = NAME(message, coverage);
    census->paused_seconds = bounded(message->paused_seconds, 0, MOST_SECONDS);
    census->growth_seconds = bounded(message->growth_seconds, 0, MOST_SECONDS);
    read_notices(census->notices, message->notices, message->n_notices);
    for (size_t i = 0; i < message->n_tables; i++) {
        const Pb__Table *table = message->tables[i];
        int which = index_of(table->name, census_table_names, TABLE_COUNT, profile);
        if (which < 0)
            continue;
        census_open_table(census, which);
        for (size_t row = 0; row < table->n_entries; row++)
            read_entry(census, which, table->entries[row], profile);
    }
    return census;
}

static struct process *process_from(const Pb__Process *message, Profile *profile)
{
    struct about about = about_from(message->about, profile);
    struct process *process = process_new(&about);

    process->seconds = bounded(message->seconds, 0, MOST_SECONDS);
    process->cost_ns = bounded(message->cost_ns, -MOST, MOST);
    process->total = tally_from(message->total);
    process->left_out = tally_from(message->left_out);
    process->heap = message->heap ? heap_from(message->heap) : nullptr;
    process->holders = message->holders ? census_from(message->holders, profile) : nullptr;
    process->oversize_calls = AMOUNT(message, oversize_calls);
    read_losses(process->lost, message->lost, message->n_lost, profile);
    read_notices(process->notices, message->notices, message->n_notices);
    for (size_t i = 0; i < message->n_sizes; i++)
        record_read_row(message->sizes[i], message->sizes[i]->min, process->sizes, profile);
    for (size_t i = 0; i + 1 < message->n_rss_readings; i += 2)
        process_add_reading(
            process, (struct rss_reading){CLAMP(message->rss_readings[i], 0, LAST_TIMESTAMP_US),
                                          CLAMP(message->rss_readings[i + 1], 0, MOST_BYTES)});
    return process;
}

static struct measures measures_from(const Pb__Measures *message)
{
    return (struct measures){
        .by_class = message->by_class,
        .stacks = message->stacks,
        .live = message->live,
        .older_ns = message->older_ns,
        .native = message->native,
        .filtered = message->filtered,
        .touches = message->touches,
        .globs = NAME(message, globs),
        .min_size = message->min_size,
        .max_size = message->max_size,
    };
}

void record_read(const Pb__Record *record, Loaded *loaded)
{
    Profile *profile = loaded->profile;

    loaded->command = text_name(record->command);
    if (record->measures)
        profile->measures = measures_from(record->measures);
    profile->timestamp_us = CLAMP(record->timestamp_us, 0, LAST_TIMESTAMP_US);
    profile->seconds = bounded(record->seconds, 0, MOST_SECONDS);
    profile->budget_pct = bounded(record->budget_pct, 0, 100);
    read_losses(profile->lost, record->lost, record->n_lost, profile);
    read_notices(profile->notices, record->notices, record->n_notices);
    for (size_t i = 0; i < record->n_processes; i++)
        g_ptr_array_add(profile->processes, process_from(record->processes[i], profile));
    if (record->n_censuses)
        loaded->censuses = g_ptr_array_new_with_free_func((GDestroyNotify)census_free);
    for (size_t i = 0; i < record->n_censuses; i++) {
        Census *census = census_from(record->censuses[i], profile);
        // The views of censuses have no place for notices about the run.
        notices_add_all(census->notices, profile->notices);
        g_ptr_array_add(loaded->censuses, census);
    }
}
