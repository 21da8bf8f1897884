// Writes a profile as pprof's samples, with our own record beside them.
#include "pprof/pprof.h"

#include "base/draft.h"
#include "base/scope.h"
#include "pprof/code_write.h"
#include "pprof/gzip.h"
#include "profile/types.h"
#include "profile/weight.h"

#include <inttypes.h>
#include <math.h>

#define BATCH 256 // samples, which are compressed and forgotten together
#define MOST_LABELS 6
#define TYPE_COUNT G_N_ELEMENTS(sample_types)

// In Go's order, which collectors count on.
static const struct {
    const char *name, *unit;
    enum weight weight;
} sample_types[] = {
    {"alloc_objects", "count", WEIGHT_CALLS},
    {"alloc_space", "bytes", WEIGHT_BYTES},
    {"inuse_objects", "count", WEIGHT_BLOCKS},
    {"inuse_space", "bytes", WEIGHT_LIVE},
};

// In place of those, since page faults are no requests.
static const char *const touch_types[] = {"first_touch_faults", "first_touch_space"};

struct writer {
    const struct saved *saved;
    Gzip *gzip;
    CodeWriter *code;
    Arena arena;
    Pb__Sample *batch[BATCH];
    size_t count;
    // For the process in hand
    double sums[TYPE_COUNT];    // of its samples so far, before rounding
    double factors[TYPE_COUNT]; // for its estimates
};

static int64_t whole(double value)
{
    return llround(CLAMP(value, -0x1p62, 0x1p62));
}

static size_t type_count(const struct writer *writer)
{
    return writer->saved->profile->measures.touches ? G_N_ELEMENTS(touch_types) : TYPE_COUNT;
}

static const char *type_name(const struct writer *writer, size_t type)
{
    return writer->saved->profile->measures.touches ? touch_types[type % G_N_ELEMENTS(touch_types)]
                                                    : sample_types[type].name;
}

static void flush(struct writer *writer)
{
    Pb__Profile part = PB__PROFILE__INIT;

    part.sample = writer->batch;
    part.n_sample = writer->count;
    gzip_add(writer->gzip, &part.base);
    writer->count = 0;
    arena_clear(&writer->arena);
}

static void add_label(struct writer *writer, Pb__Sample *sample, const char *key, const char *text,
                      int64_t number)
{
    if (text ? !*text : !number)
        return;
    Pb__Label *label = APPEND(sample, label, NEW(&writer->arena, pb__label));

    label->key = code_string(writer->code, key);
    label->str = code_string(writer->code, text);
    label->num = number;
}

static Pb__Sample *add_sample(struct writer *writer, const struct about *about,
                              const int64_t values[TYPE_COUNT])
{
    if (writer->count == BATCH)
        flush(writer);
    Pb__Sample *sample = writer->batch[writer->count++] = NEW(&writer->arena, pb__sample);

    RESERVE(&writer->arena, sample, value, TYPE_COUNT);
    for (size_t i = 0; i < type_count(writer); i++)
        APPEND(sample, value, values[i]);
    RESERVE(&writer->arena, sample, label, MOST_LABELS);
    add_label(writer, sample, "pid", nullptr, about->pid);
    add_label(writer, sample, "comm", about->comm, 0);
    add_label(writer, sample, "container", about->container, 0);
    return sample;
}

static struct amount row_weight(const struct process *process, const struct row *row, size_t type)
{
    return row_has_weight(process, row)
               ? weigh(&row->tally, row->holding, sample_types[type].weight)
               : amount_exact(0);
}

static double total_weight(const struct process *process, size_t type)
{
    return weigh(&process->total, process->heap ? &process->heap->total : nullptr,
                 sample_types[type].weight)
        .value;
}

// Other readers take the sum of the samples for the total, which we know better than that. So
// estimates that overshoot it are scaled down, and add_rest() makes up for those that fall short.
static double factor_for(const struct process *process, GHashTable *rows, size_t type)
{
    double room = total_weight(process, type), estimated = 0;

    table_each(struct row, row, rows) {
        struct amount amount = row_weight(process, row, type);
        estimated += amount.estimated ? amount.value : 0;
        room -= amount.estimated ? 0 : amount.value;
    }
    return estimated > 0 ? CLAMP(room / estimated, 0, 1) : 1;
}

// What rounding takes from one sample goes to the next.
static int64_t next_value(struct writer *writer, size_t type, double value)
{
    double before = round(writer->sums[type]);

    writer->sums[type] += value;
    return whole(writer->saved->is_plain ? value : round(writer->sums[type]) - before);
}

static Pb__Sample *add_row(struct writer *writer, const struct process *process,
                           const struct row *row)
{
    const struct about *about = &process->about;
    int64_t values[TYPE_COUNT];

    for (size_t i = 0; i < TYPE_COUNT; i++) {
        struct amount amount = row_weight(process, row, i);
        values[i] =
            next_value(writer, i, amount.value * (amount.estimated ? writer->factors[i] : 1));
    }
    Pb__Sample *sample = add_sample(writer, about, values);
    const int64_t *count_and_bytes = values[0] > 0 ? values : values + 2;

    if (about->layers)
        add_label(writer, sample, "layer", layer_name(row->layer), 0);
    // A collector takes differences by label, and a stack's mean size changes.
    if (count_and_bytes[0] > 0 && !(writer->saved->is_plain && row->backtrace))
        add_label(writer, sample, "bytes", nullptr, count_and_bytes[1] / count_and_bytes[0]);
    return sample;
}

static void set_caption(struct writer *writer, Pb__Sample *sample, const char *text)
{
    RESERVE(&writer->arena, sample, location_id, 1);
    APPEND(sample, location_id, code_caption(writer->code, text));
}

static void add_sizes(struct writer *writer, const struct process *process)
{
    table_each(struct row, row, process->sizes) {
        g_autofree char *caption =
            g_strdup_printf("[%" PRIu64 "..%" PRIu64 " bytes]", row->key, row->max);
        set_caption(writer, add_row(writer, process, row), caption);
    }
}

static void add_rest(struct writer *writer, const struct process *process)
{
    int64_t values[TYPE_COUNT];
    bool has_any = false;

    for (size_t i = 0; i < TYPE_COUNT; i++) {
        values[i] = next_value(writer, i, fmax(total_weight(process, i) - writer->sums[i], 0));
        has_any |= values[i] > 0;
    }
    if (has_any)
        set_caption(writer, add_sample(writer, &process->about, values), "[no stack]");
}

static void add_process(struct writer *writer, const Profile *profile, unsigned index)
{
    const struct process *process = profile->processes->pdata[index];
    const struct saved *saved = writer->saved;
    bool has_stacks = profile->measures.stacks || g_hash_table_size(process->stacks);
    GHashTable *rows = has_stacks ? process->stacks : process->sizes;
    // A collector takes differences, for which no sample's figure may ever fall.
    bool is_fitted =
        !saved->is_plain && (process->total.calls.estimated || process->about.has_sampler);

    for (size_t i = 0; i < TYPE_COUNT; i++) {
        writer->sums[i] = 0;
        writer->factors[i] = is_fitted ? factor_for(process, rows, i) : 1;
    }
    table_each(struct row, row, process->stacks) {
        Pb__Sample *sample = add_row(writer, process, row);
        code_locate(writer->code, &writer->arena, row->backtrace, sample);
        add_label(writer, sample, "cut", loss_name(row->backtrace->cut), 0);
        if (!saved->is_plain && !saved->censuses) {
            sample->row = record_of_row(&writer->arena, row);
            sample->row->process = index;
        }
    }
    if (!has_stacks)
        add_sizes(writer, process);
    if (!saved->is_plain || process->lost[LOSS_STACK_TABLE_FULL].value)
        add_rest(writer, process);
}

static Pb__ValueType *value_type(struct writer *writer, const char *name, const char *unit)
{
    Pb__ValueType *type = NEW(&writer->arena, pb__value_type);

    type->type = code_string(writer->code, name);
    type->unit = code_string(writer->code, unit);
    return type;
}

static void add_tables(struct writer *writer)
{
    const struct saved *saved = writer->saved;
    Pb__Profile message = PB__PROFILE__INIT;

    RESERVE(&writer->arena, &message, sample_type, TYPE_COUNT);
    for (size_t i = 0; i < type_count(writer); i++)
        APPEND(&message, sample_type,
               value_type(writer, type_name(writer, i), sample_types[i].unit));
    message.period_type = value_type(writer, "space", "bytes");
    message.period = 1;
    message.default_sample_type = code_string(
        writer->code, type_name(writer, saved->prefers_live ? WEIGHT_LIVE : WEIGHT_BYTES));
    message.duration_nanos = whole(saved->profile->seconds * 1e9);
    message.time_nanos = saved->profile->timestamp_us * 1000 - message.duration_nanos;
    if (!saved->is_plain) {
        RESERVE(&writer->arena, &message, comment, 1);
        APPEND(&message, comment,
               code_string(writer->code, "heapsnoop format " G_STRINGIFY(RECORD_VERSION)));
        message.record = record_of(&writer->arena, saved);
    }
    code_tables(writer->code, &message);
    gzip_add(writer->gzip, &message.base);
    arena_clear(&writer->arena);
}

static uint64_t count_frames(const Profile *profile)
{
    uint64_t frames = 0;

    pointers_each(struct process, process, profile->processes)
        table_each(struct row, row, process->stacks)
            frames += row->backtrace->depth;
    return frames;
}

bool pprof_write(FILE *out, const struct saved *saved, GError **error)
{
    g_autoptr(Profile) types =
        saved->censuses ? profile_of_types(saved->censuses, saved->profile) : nullptr;
    const Profile *profile = types ? types : saved->profile;

    if (profile->processes->len > PPROF_MOST_PROCESSES)
        return fail(error, "a profile can hold %d processes; name fewer, or save shorter runs",
                    PPROF_MOST_PROCESSES);
    if (count_frames(profile) > PPROF_MOST_FRAMES)
        return fail(error,
                    "a profile can hold %d frames; name fewer processes, or save shorter runs",
                    PPROF_MOST_FRAMES);
    g_autoptr(CodeWriter) code = code_writer_new(saved->is_plain);
    struct writer writer = {saved, gzip_begin(out), .code = code};

    for (unsigned i = 0; i < profile->processes->len; i++)
        add_process(&writer, profile, i);
    flush(&writer);
    add_tables(&writer);
    return gzip_end(writer.gzip) <= PPROF_MOST_BYTES ||
           fail(error, "the profile is over the %d MiB that can be saved; name fewer processes",
                PPROF_MOST_BYTES >> 20);
}

GBytes *pprof_bytes(const struct saved *saved, GError **error)
{
    char *data;
    size_t size;
    FILE *out = open_memstream(&data, &size);
    bool is_written = pprof_write(out, saved, error);

    fclose(out);
    g_autoptr(GBytes) bytes = g_bytes_new_with_free_func(data, size, free, data);
    return is_written ? g_steal_pointer(&bytes) : nullptr;
}

bool pprof_save(const char *path, const struct saved *saved, GError **error)
{
    g_autoptr(Draft) draft = draft_open(path, error);

    return draft && pprof_write(draft_begin(draft, DRAFT_REPLACE), saved, error) &&
           draft_commit(draft, error);
}
