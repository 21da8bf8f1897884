// From the profile model to our own messages in a file.
#include "pprof/record.h"

#include "base/scope.h"
#include "base/text.h"
#include "profile/trend.h"
#include "profile/weight.h"

#include <math.h>
#include <string.h>

#define PUT_AMOUNT(message, field, amount)                                                         \
    ((message)->field = numbers_of(arena, amount, &(message)->n_##field))
#define PUT_SERIES(message, field, series)                                                         \
    ((message)->field = (float *)(series), (message)->n_##field = series_length(series))
#define PUT_NAME(message, field, name)                                                             \
    ((message)->field = (char **)&(name), (message)->n_##field = (name) != nullptr)
#define PUT_LOSSES(message, losses) ((message)->lost = losses_of(arena, losses, &(message)->n_lost))
#define PUT_NOTICES(message, all)                                                                  \
    ((message)->notices = notices_of(arena, all), (message)->n_notices = (all)->len)

static double *numbers_of(Arena *arena, struct amount amount, size_t *count)
{
    double numbers[] = {amount.value, amount.estimated, amount.variance, amount.under, amount.over};

    for (*count = G_N_ELEMENTS(numbers); *count && !numbers[*count - 1];)
        --*count;
    return memcpy(arena_take(arena, *count * sizeof(double)), numbers, *count * sizeof(double));
}

static size_t series_length(const float series[HOLDING_STEPS])
{
    size_t length = HOLDING_STEPS;
    while (length && !series[length - 1])
        length--;
    return length;
}

static Pb__Loss **losses_of(Arena *arena, const struct amount lost[LOSS_COUNT], size_t *count)
{
    Pb__Loss **losses = arena_take(arena, LOSS_COUNT * sizeof(*losses));

    for (enum loss loss = 1; loss < LOSS_COUNT; loss++) {
        if (!lost[loss].value && !lost[loss].estimated)
            continue;
        Pb__Loss *message = losses[(*count)++] = NEW(arena, pb__loss);
        message->name = (char *)loss_name(loss);
        PUT_AMOUNT(message, count, lost[loss]);
    }
    return losses;
}

static Pb__Notice **notices_of(Arena *arena, const GArray *all)
{
    Pb__Notice **notices = arena_take(arena, all->len * sizeof(*notices)), **next = notices;

    array_each(struct notice, notice, all) {
        Pb__Notice *message = *next++ = NEW(arena, pb__notice);
        message->code = (char *)notice->code;
        message->message = (char *)notice->message;
    }
    return notices;
}

static Pb__Tally *tally_of(Arena *arena, const struct tally *tally)
{
    Pb__Tally *message = NEW(arena, pb__tally);

    PUT_AMOUNT(message, calls, tally->calls);
    PUT_AMOUNT(message, bytes, tally->bytes);
    PUT_AMOUNT(message, usable, tally->usable);
    return message;
}

static Pb__Holding *holding_of(Arena *arena, const struct holding *holding)
{
    Pb__Holding *message = NEW(arena, pb__holding);

    PUT_AMOUNT(message, blocks, holding->blocks);
    PUT_AMOUNT(message, bytes, holding->bytes);
    PUT_AMOUNT(message, peak_bytes, holding->peak_bytes);
    PUT_AMOUNT(message, temporary_calls, holding->temporary_calls);
    PUT_AMOUNT(message, allocated_bytes, holding->allocated_bytes);
    message->young_blocks = holding->young_blocks;
    PUT_SERIES(message, born, holding->born);
    PUT_SERIES(message, history, holding->history);
    message->trend = (char *)trend_name(holding->verdict.trend);
    message->has_surviving = holding->verdict.has_surviving;
    PUT_AMOUNT(message, surviving, holding->verdict.surviving);
    PUT_AMOUNT(message, rate, holding->verdict.rate);
    return message;
}

Pb__Row *record_of_row(Arena *arena, const struct row *row)
{
    Pb__Row *message = NEW(arena, pb__row);

    message->layer = (char *)layer_name(row->layer);
    message->tally = tally_of(arena, &row->tally);
    message->holding = row->holding ? holding_of(arena, row->holding) : nullptr;
    if (row->backtrace) {
        message->cut = (char *)loss_name(row->backtrace->cut);
        message->charged = row->charged;
    } else {
        message->min = row->key;
        message->max = row->max;
    }
    return message;
}

static Pb__Heap *heap_of(Arena *arena, const struct heap *heap)
{
    Pb__Heap *message = NEW(arena, pb__heap);

    message->total = holding_of(arena, &heap->total);
    message->seconds = heap->seconds;
    message->has_history = heap->has_history;
    message->has_temporaries = heap->has_temporaries;
    RESERVE(arena, message, lifetimes, LIFETIME_ROWS);
    for (unsigned power = 0; power < LIFETIME_ROWS; power++) {
        if (!heap->lifetimes[power].value && !heap->lifetimes[power].estimated)
            continue;
        Pb__Lifetime *lifetime = APPEND(message, lifetimes, NEW(arena, pb__lifetime));
        lifetime->power = power;
        PUT_AMOUNT(lifetime, blocks, heap->lifetimes[power]);
    }
    PUT_SERIES(message, anonymous_rss, heap->anonymous_rss);
    message->file_rss = heap->file_rss;
    message->has_ended = heap->has_ended;
    message->followed = heap->followed;
    message->growing = heap->growing;
    return message;
}

static const char *this_run(void)
{
    static const char *id;

    if (!id) {
        g_autofree char *random = g_uuid_string_random();
        id = text_name(random);
    }
    return id;
}

static const char *this_origin(void)
{
    static const char *id;

    if (!id) {
        g_autofree char *boot = nullptr,
                        *namespace = g_file_read_link("/proc/self/ns/pid", nullptr);
        g_file_get_contents("/proc/sys/kernel/random/boot_id", &boot, nullptr, nullptr);
        g_autofree char *both =
            g_strjoin(" ", boot ? g_strchomp(boot) : this_run(), namespace, nullptr);
        id = text_name(both);
    }
    return id;
}

static Pb__About *about_of(Arena *arena, const struct about *about)
{
    Pb__About *message = NEW(arena, pb__about);

    message->id = about->id;
    message->pid = about->pid;
    message->ns_pid = about->ns_pid;
    message->start_time = about->start_time;
    message->comm = (char *)about->comm;
    PUT_NAME(message, container, about->container);
    PUT_NAME(message, runtime, about->runtime);
    RESERVE(arena, message, layers, LAYER_COUNT);
    for (enum layer layer = 0; layer < LAYER_COUNT; layer++)
        if (about->layers & LAYER_BIT(layer))
            APPEND(message, layers, (char *)layer_name(layer));
    message->has_sampler = about->has_sampler;
    message->ended = about->ended;
    message->rss = about->rss;
    message->rss_growth = (double *)&about->rss_growth;
    message->n_rss_growth = !isnan(about->rss_growth);
    message->recent_rss = (int64_t *)about->recent_rss;
    message->n_recent_rss = TREND_POINTS;
    message->memory_limit = about->memory_limit;
    message->has_room = about->has_room;
    message->memory_room = about->memory_room;
    PUT_AMOUNT(message, seconds_to_limit, about->seconds_to_limit);
    message->imported = about->imported;
    if (!about->imported) {
        message->run = (char *)(about->run ? about->run : this_run());
        message->origin = (char *)(about->origin ? about->origin
                                   : about->pid  ? this_origin()
                                                 : this_run());
    }
    RESERVE(arena, message, unmeasured_weights, WEIGHT_COUNT);
    for (enum weight weight = 0; weight < WEIGHT_COUNT; weight++)
        if (about->unmeasured & WEIGHT_BIT(weight))
            APPEND(message, unmeasured_weights, (char *)weight_names[weight]);
    return message;
}

static Pb__Entry *entry_of(Arena *arena, const struct census_row *row)
{
    Pb__Entry *message = NEW(arena, pb__entry);

    message->name = (char *)row->name;
    PUT_NAME(message, kind, row->kind);
    PUT_NAME(message, type, row->type);
    PUT_NAME(message, value, row->value);
    PUT_NAME(message, meaning, row->meaning);
    RESERVE(arena, message, figures, FIGURE_COUNT);
    for (enum census_figure of = 0; of < FIGURE_COUNT; of++) {
        if (row->of[of] == UNMEASURED)
            continue;
        Pb__Figure *figure = APPEND(message, figures, NEW(arena, pb__figure));
        figure->name = (char *)census_figure_names[of];
        figure->value = row->of[of];
    }
    return message;
}

static Pb__Census *census_of(Arena *arena, const Census *census)
{
    Pb__Census *message = NEW(arena, pb__census);

    message->about = about_of(arena, &census->about);
    message->anonymous = (int64_t *)&census->anonymous;
    message->n_anonymous = census->anonymous != UNMEASURED;
    message->swapped = census->swapped;
    message->torn = census->torn;
    PUT_NAME(message, coverage, census->coverage);
    message->paused_seconds = census->paused_seconds;
    message->growth_seconds = census->growth_seconds;
    PUT_NOTICES(message, census->notices);
    RESERVE(arena, message, tables, TABLE_COUNT);
    for (enum census_table which = 0; which < TABLE_COUNT; which++) {
        if (!census->tables[which])
            continue;
        Pb__Table *table = APPEND(message, tables, NEW(arena, pb__table));
        table->name = (char *)census_table_names[which];
        RESERVE(arena, table, entries, census->tables[which]->len);
        pointers_each(struct census_row, row, census->tables[which])
            APPEND(table, entries, entry_of(arena, row));
    }
    return message;
}

static Pb__Process *process_of(Arena *arena, const struct process *process)
{
    Pb__Process *message = NEW(arena, pb__process);

    message->about = about_of(arena, &process->about);
    message->seconds = process->seconds;
    message->cost_ns = process->cost_ns;
    message->total = tally_of(arena, &process->total);
    message->left_out = tally_of(arena, &process->left_out);
    message->heap = process->heap ? heap_of(arena, process->heap) : nullptr;
    message->holders = process->holders ? census_of(arena, process->holders) : nullptr;
    PUT_AMOUNT(message, oversize_calls, process->oversize_calls);
    PUT_LOSSES(message, process->lost);
    PUT_NOTICES(message, process->notices);
    RESERVE(arena, message, sizes, g_hash_table_size(process->sizes));
    table_each(struct row, row, process->sizes)
        APPEND(message, sizes, record_of_row(arena, row));
    if (!process->readings)
        return message;
    RESERVE(arena, message, rss_readings, 2 * process->readings->len);
    array_each(struct rss_reading, reading, process->readings) {
        APPEND(message, rss_readings, reading->timestamp_us);
        APPEND(message, rss_readings, reading->rss);
    }
    return message;
}

static Pb__Measures *measures_of(Arena *arena, const struct measures *measures)
{
    Pb__Measures *message = NEW(arena, pb__measures);

    message->by_class = measures->by_class;
    message->stacks = measures->stacks;
    message->live = measures->live;
    message->older_ns = measures->older_ns;
    message->native = measures->native;
    message->filtered = measures->filtered;
    message->touches = measures->touches;
    PUT_NAME(message, globs, measures->globs);
    message->min_size = measures->min_size;
    message->max_size = measures->max_size;
    return message;
}

Pb__Record *record_of(Arena *arena, const struct saved *saved)
{
    const Profile *profile = saved->profile;
    Pb__Record *message = NEW(arena, pb__record);

    message->version = RECORD_VERSION;
    message->command = (char *)saved->command;
    message->timestamp_us = profile->timestamp_us;
    message->seconds = profile->seconds;
    if (saved->censuses) {
        RESERVE(arena, message, censuses, saved->censuses->len);
        pointers_each(Census, census, saved->censuses)
            APPEND(message, censuses, census_of(arena, census));
        return message;
    }
    message->budget_pct = profile->budget_pct;
    message->measures = measures_of(arena, &profile->measures);
    PUT_LOSSES(message, profile->lost);
    PUT_NOTICES(message, profile->notices);
    RESERVE(arena, message, processes, profile->processes->len);
    pointers_each(struct process, process, profile->processes)
        APPEND(message, processes, process_of(arena, process));
    return message;
}
