#include "pprof/foreign.h"

#include "base/scope.h"
#include "base/text.h"
#include "profile/weight.h"

#include <math.h>

#define MOST_TYPES_NAMED 6

static const struct {
    enum weight weight;
    const char *unit;
    const char *names[5];
} known_types[] = {
    {WEIGHT_CALLS, "count", {"alloc_objects", "allocations", "alloc-samples"}},
    {WEIGHT_BYTES, "bytes", {"alloc_space", "allocations", "alloc-space", "alloc-size"}},
    {WEIGHT_BLOCKS, "count", {"inuse_objects", "objects", "heap-live-samples"}},
    {WEIGHT_LIVE, "bytes", {"inuse_space", "space", "heap-space", "heap-live-size"}},
};

struct import {
    const Pb__Profile *message;
    const CodeReader *code;
    Loaded *loaded;
    const char *name;
    int columns[WEIGHT_COUNT]; // of a sample's values, or -1
    unsigned unmeasured;
    double period; // the mean bytes between samples; 0 if it is not known, or all are there
    GHashTable *processes;
};

struct labels {
    const char *comm, *container, *layer;
    int64_t pid, size;
};

static bool is_text(const struct import *import, int64_t place, const char *text)
{
    return !g_strcmp0(code_text(import->code, place), text);
}

static void find_columns(struct import *import)
{
    const Pb__Profile *message = import->message;

    import->unmeasured = WEIGHT_BIT(WEIGHT_COUNT) - 1;
    for (size_t column = 0; column < message->n_sample_type; column++) {
        const Pb__ValueType *type = message->sample_type[column];
        const char *name = code_text(import->code, type->type);
        for (size_t i = 0; name && i < G_N_ELEMENTS(known_types); i++) {
            enum weight weight = known_types[i].weight;
            if (!g_strv_contains(known_types[i].names, name) ||
                !is_text(import, type->unit, known_types[i].unit))
                continue;
            import->columns[weight] = (int)column;
            import->unmeasured &= ~WEIGHT_BIT(weight);
            // The last is pprof's default, unless one is named.
            if (!message->default_sample_type ||
                is_text(import, message->default_sample_type, name))
                import->loaded->prefers_live = weight >= WEIGHT_BLOCKS;
        }
    }
}

static bool refuse_types(const struct import *import, GError **error)
{
    g_autoptr(GString) names = g_string_new(nullptr);

    for (size_t i = 0; i < MIN(import->message->n_sample_type, MOST_TYPES_NAMED); i++) {
        const char *name = code_text(import->code, import->message->sample_type[i]->type);
        g_string_append_printf(names, "%s%.40s", i ? ", " : "", name ? name : "?");
    }
    return fail(error, "it is no heap profile, but one of %s; `go tool pprof` reads those",
                names->str);
}

static double find_period(const struct import *import)
{
    const Pb__Profile *message = import->message;

    // Of a difference, the signs tell nothing about how many samples there were.
    for (size_t i = 0; i < message->n_sample; i++)
        for (size_t column = 0; column < message->sample[i]->n_value; column++)
            if (message->sample[i]->value[column] < 0)
                return 0;
    return message->period > 1 && message->period_type &&
                   is_text(import, message->period_type->unit, "bytes")
               ? (double)message->period
               : 0;
}

static struct labels labels_of(const struct import *import, const Pb__Sample *sample)
{
    struct labels labels = {.comm = import->name};

    for (size_t i = 0; i < sample->n_label; i++) {
        const Pb__Label *label = sample->label[i];
        const char *text = code_text(import->code, label->str);
        if (text && is_text(import, label->key, "comm"))
            labels.comm = text;
        else if (is_text(import, label->key, "container"))
            labels.container = text;
        else if (is_text(import, label->key, "layer"))
            labels.layer = text;
        else if (is_text(import, label->key, "pid"))
            labels.pid = CLAMP(label->num, 0, G_MAXINT);
        else if (is_text(import, label->key, "bytes"))
            labels.size = label->num;
    }
    return labels;
}

static struct process *process_of(struct import *import, const struct labels *labels)
{
    g_autofree char *key =
        g_strdup_printf("%d %p %p", (int)labels->pid, labels->comm, labels->container);
    struct process *process = g_hash_table_lookup(import->processes, key);
    GPtrArray *all = import->loaded->profile->processes;

    if (process)
        return process;
    process = process_new(&(struct about){.id = all->len + 1,
                                          .pid = (int)labels->pid,
                                          .comm = labels->comm,
                                          .container = labels->container,
                                          .rss = -1,
                                          .rss_growth = NAN,
                                          .imported = true,
                                          .unmeasured = import->unmeasured});
    if (~import->unmeasured & (WEIGHT_BIT(WEIGHT_BLOCKS) | WEIGHT_BIT(WEIGHT_LIVE)))
        process->heap = g_new0(struct heap, 1);
    g_ptr_array_add(all, process);
    g_hash_table_insert(import->processes, g_steal_pointer(&key), process);
    return process;
}

// Each block was sampled with a chance that its size sets, and then scaled up by that.
static struct amount estimate(const struct import *import, double value, double size, bool is_bytes)
{
    if (!import->period)
        return amount_exact(value);
    size = fmax(size, 1);
    double odds = 1 / expm1(size / import->period);
    return (struct amount){
        .value = value, .variance = value * odds * (is_bytes ? size : 1), .estimated = true};
}

static void add_to_row(struct row *row, const struct tally *tally, const struct holding *holding)
{
    tally_add(&row->tally, tally);
    holding_merge(&row->holding, holding);
}

static void add_sample(struct import *import, const Pb__Sample *sample)
{
    struct labels labels = labels_of(import, sample);
    struct process *process = process_of(import, &labels);
    enum layer layer =
        labels.layer ? record_layer(labels.layer, import->loaded->profile) : LAYER_MALLOC;
    double of[WEIGHT_COUNT] = {};

    for (enum weight weight = 0; weight < WEIGHT_COUNT; weight++)
        if (!(import->unmeasured & WEIGHT_BIT(weight)))
            of[weight] = (double)sample->value[import->columns[weight]];
    double size = labels.size > 0         ? (double)labels.size
                  : of[WEIGHT_CALLS] > 0  ? of[WEIGHT_BYTES] / of[WEIGHT_CALLS]
                  : of[WEIGHT_BLOCKS] > 0 ? of[WEIGHT_LIVE] / of[WEIGHT_BLOCKS]
                                          : 0;
    struct tally tally = {.calls = estimate(import, of[WEIGHT_CALLS], size, false),
                          .bytes = estimate(import, of[WEIGHT_BYTES], size, true)};
    struct holding level = {.blocks = estimate(import, of[WEIGHT_BLOCKS], size, false),
                            .bytes = estimate(import, of[WEIGHT_LIVE], size, true)};
    const struct holding *holding = process->heap ? &level : nullptr;

    process->about.layers |= LAYER_BIT(layer);
    tally_add(&process->total, &tally);
    if (holding)
        holding_add(&process->heap->total, holding);

    uint64_t key;
    struct backtrace *backtrace = code_backtrace(import->code, sample, LOSS_NONE, &key);
    struct row *row = rows_get(process->stacks, layer, key);
    if (row->backtrace)
        g_atomic_rc_box_release(backtrace);
    else
        row->backtrace = backtrace;
    add_to_row(row, &tally, holding);

    if (size >= 1 && size < IMPOSSIBLE_SIZE) {
        struct size_class range = size_by_power_of_two((uint64_t)size);
        row = rows_get(process->sizes, layer, range.min);
        row->max = range.max;
        add_to_row(row, &tally, holding);
    }
}

// The first mapping is the program's, by convention.
static const char *program_name(const struct import *import, const char *fallback)
{
    const Pb__Profile *message = import->message;
    const char *path =
        message->n_mapping ? code_text(import->code, message->mapping[0]->filename) : nullptr;
    g_autofree char *name = g_path_get_basename(path && *path ? path : fallback);

    return text_name(name);
}

bool foreign_read(const Pb__Profile *message, const CodeReader *code, const char *name,
                  Loaded *loaded, GError **error)
{
    g_autoptr(GHashTable) processes =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
    struct import import = {message, code, loaded, .processes = processes};
    Profile *profile = loaded->profile;

    find_columns(&import);
    if (import.unmeasured == WEIGHT_BIT(WEIGHT_COUNT) - 1)
        return refuse_types(&import, error);
    import.name = program_name(&import, name);
    import.period = find_period(&import);
    profile->measures = (struct measures){.stacks = true, .native = true};
    profile->seconds = (double)MAX(message->duration_nanos, 0) / 1e9;
    profile->timestamp_us = MIN(
        MAX(message->time_nanos, 0) / 1000 + (int64_t)(profile->seconds * 1e6), LAST_TIMESTAMP_US);
    for (size_t i = 0; i < message->n_sample; i++) {
        if (message->sample[i]->n_value != message->n_sample_type)
            return fail(error, PPROF_IS_DAMAGED);
        add_sample(&import, message->sample[i]);
        if (profile->processes->len > PPROF_MOST_PROCESSES)
            return fail(error, PPROF_IS_CROWDED);
    }
    if (!message->n_sample)
        process_of(&import, &(struct labels){.comm = import.name})->about.layers =
            LAYER_BIT(LAYER_MALLOC);
    notices_add(profile->notices, "imported",
                import.period ? "another tool sampled this; the intervals follow from its period"
                              : "another tool wrote this, and does not say how exact it is");
    return true;
}
