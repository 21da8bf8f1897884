#include "profile/profile.h"

#include "base/scope.h"
#include "base/text.h"
#include "profile/holders.h"

#include <string.h>

#define MAX_NOTICES 32
#define MOST_ALIKE_IN_GROUP 3 // notices with one code, whose figures differ from member to member
#define MOST_READINGS 1024

#define LOSS_WORDS(constant, name, meaning) [LOSS_##constant] = {name, meaning},
static const struct {
    const char *name, *meaning;
} loss_words[LOSS_COUNT] = {LOSSES(LOSS_WORDS)};

const char *frame_kind_name(enum frame_kind kind)
{
    static const char *const names[] = {
        [FRAME_NATIVE] = "native", [FRAME_PYTHON] = "python", [FRAME_RUBY] = "ruby", nullptr};
    return names[kind];
}

const char *loss_name(enum loss loss)
{
    return loss_words[loss].name;
}

const char *loss_meaning(enum loss loss)
{
    return loss_words[loss].meaning;
}

static void clear_notice(void *notice)
{
    text_release(((struct notice *)notice)->message);
}

GArray *notices_new(void)
{
    GArray *notices = g_array_new(false, false, sizeof(struct notice));

    g_array_set_clear_func(notices, clear_notice);
    return notices;
}

void notices_add(GArray *notices, const char *code, const char *message)
{
    struct notice notice = {g_intern_string(code), text_hold(message)};
    bool is_wanted = notices->len < MAX_NOTICES;

    array_each(struct notice, other, notices)
        is_wanted &= other->code != notice.code || other->message != notice.message;
    if (is_wanted)
        g_array_append_val(notices, notice);
    else
        clear_notice(&notice);
}

void notices_printf(GArray *notices, const char *code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    notices_add(notices, code, message);
}

void notices_add_all(GArray *notices, const GArray *more)
{
    array_each(struct notice, notice, more)
        notices_add(notices, notice->code, notice->message);
}

void notices_remove(GArray *notices, const char *code)
{
    for (unsigned i = notices->len; i--;)
        if (g_str_equal(g_array_index(notices, struct notice, i).code, code))
            g_array_remove_index(notices, i);
}

static unsigned notices_with(const GArray *notices, const char *code)
{
    unsigned count = 0;
    array_each(struct notice, notice, notices)
        count += notice->code == code;
    return count;
}

static unsigned hash_row(const void *key)
{
    const struct row *row = key;
    return (row->key ^ row->key >> 32) * 31 + row->layer;
}

static int rows_equal(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    return a->key == b->key && a->layer == b->layer;
}

static void free_row(void *data)
{
    struct row *row = data;
    if (row->backtrace)
        g_atomic_rc_box_release(row->backtrace);
    g_free(row->holding);
    g_free(row);
}

GHashTable *rows_new(void)
{
    return g_hash_table_new_full(hash_row, rows_equal, free_row, nullptr);
}

struct row *rows_get(GHashTable *rows, enum layer layer, uint64_t key)
{
    struct row wanted = {.layer = layer, .key = key};
    struct row *row = g_hash_table_lookup(rows, &wanted);
    if (!row) {
        row = g_memdup2(&wanted, sizeof(wanted));
        g_hash_table_add(rows, row);
    }
    return row;
}

static void rows_add(GHashTable *sum, GHashTable *rows)
{
    table_each(struct row, part, rows) {
        struct row *row = rows_get(sum, part->layer, part->key);
        row->max = part->max;
        row->charged = part->charged;
        if (!row->backtrace && part->backtrace)
            row->backtrace = g_atomic_rc_box_acquire(part->backtrace);
        tally_add(&row->tally, &part->tally);
    }
}

void about_set_limit(struct about *about, uint64_t limit, uint64_t room)
{
    about->memory_limit = limit;
    about->has_room = limit;
    about->memory_room = room;
}

void about_keep_least_room(struct about *group, const struct about *member)
{
    if (member->has_room && (!group->has_room || member->memory_room < group->memory_room))
        group->memory_room = member->memory_room;
    group->has_room |= member->has_room;
}

void process_hold_names(struct process *process)
{
    text_replace(&process->held_comm, process->about.comm);
    text_replace(&process->held_container, process->about.container);
    process->about.comm = process->held_comm;
    process->about.container = process->held_container;
}

struct process *process_new(const struct about *about)
{
    struct process *process = g_new0(struct process, 1);
    process->about = *about;
    process_hold_names(process);
    process->sizes = rows_new();
    process->stacks = rows_new();
    process->notices = notices_new();
    return process;
}

void process_free(struct process *process)
{
    if (!process)
        return;
    text_release(process->held_comm);
    text_release(process->held_container);
    g_clear_pointer(&process->members, g_array_unref);
    g_clear_pointer(&process->readings, g_array_unref);
    g_hash_table_unref(process->sizes);
    g_hash_table_unref(process->stacks);
    g_array_unref(process->notices);
    g_free(process->heap);
    census_free(process->holders);
    g_free(process);
}

void process_add_reading(struct process *process, struct rss_reading reading)
{
    if (!process->readings)
        process->readings = g_array_new(false, false, sizeof(reading));
    GArray *all = g_array_append_val(process->readings, reading);

    if (all->len < MOST_READINGS)
        return;
    for (unsigned i = 1; i < all->len - 1; i++)
        g_array_remove_index(all, i);
}

void losses_add(struct amount sum[LOSS_COUNT], const struct amount part[LOSS_COUNT])
{
    for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
        amount_add(&sum[loss], part[loss]);
}

static void empty_rows(GHashTable *rows)
{
    table_each(struct row, row, rows)
        if (row->holding)
            *row->holding = (struct holding){};
}

void process_drop_levels(struct process *process)
{
    g_clear_pointer(&process->heap, g_free);
    empty_rows(process->sizes);
    empty_rows(process->stacks);
}

void process_forget_levels(struct process *process)
{
    g_clear_pointer(&process->heap, g_free);
    table_each(struct row, row, process->sizes)
        g_clear_pointer(&row->holding, g_free);
    table_each(struct row, row, process->stacks)
        g_clear_pointer(&row->holding, g_free);
}

static void add_holdings(GHashTable *sum, GHashTable *rows, double share)
{
    table_each(struct row, part, rows) {
        if (!part->holding)
            continue;
        struct holding holding = *part->holding;
        holding_squeeze(&holding, share);
        holding_merge(&rows_get(sum, part->layer, part->key)->holding, &holding);
    }
}

static void lengthen(struct process *process, double seconds)
{
    table_each(struct row, row, process->stacks)
        if (row->holding)
            holding_squeeze(row->holding, process->heap->seconds / seconds);
    heap_squeeze(process->heap, seconds);
}

// Each has been watched for a time of its own, and those times end together.
static void add_levels(struct process *sum, const struct process *part)
{
    if (!part->heap)
        return;
    struct heap heap = *part->heap;
    double share = 1;

    heap.has_ended |= part->about.ended;
    if (sum->heap && heap.has_ended && !sum->heap->has_ended)
        return;
    if (sum->heap && !heap.has_ended && sum->heap->has_ended)
        process_drop_levels(sum);
    if (sum->heap && sum->heap->seconds < heap.seconds)
        lengthen(sum, heap.seconds);
    if (sum->heap && sum->heap->seconds > heap.seconds) {
        share = heap.seconds / sum->heap->seconds;
        heap_squeeze(&heap, sum->heap->seconds);
    }
    if (sum->heap)
        heap_add(sum->heap, &heap);
    else
        sum->heap = g_memdup2(&heap, sizeof(heap));
    add_holdings(sum->sizes, part->sizes, share);
    add_holdings(sum->stacks, part->stacks, share);
}

void process_add(struct process *sum, const struct process *part)
{
    sum->cost_ns += part->cost_ns;
    tally_add(&sum->total, &part->total);
    tally_add(&sum->left_out, &part->left_out);
    amount_add(&sum->oversize_calls, part->oversize_calls);
    losses_add(sum->lost, part->lost);
    rows_add(sum->sizes, part->sizes);
    rows_add(sum->stacks, part->stacks);
    add_levels(sum, part);
    holders_merge(&sum->holders, part->holders);
    array_each(struct notice, notice, part->notices)
        if (!sum->members || notices_with(sum->notices, notice->code) < MOST_ALIKE_IN_GROUP)
            notices_add(sum->notices, notice->code, notice->message);
}

bool process_is_measured(const struct process *process)
{
    return process->about.layers || process->total.calls.value > 0 ||
           process->left_out.calls.value > 0;
}

bool process_counts_touches(const struct process *process)
{
    return process->about.layers & LAYER_BIT(LAYER_TOUCH);
}

static bool is_sampled(const struct process *process)
{
    return process->about.has_sampler || process_counts_touches(process);
}

const char *process_method(const struct process *process)
{
    if (process->about.imported)
        return "imported";
    if (process->about.has_sampler)
        return "sampler";
    if (process_counts_touches(process))
        return "page_faults";
    return process->total.calls.estimated ? "windows" : "exact";
}

double process_overhead_pct(const struct process *process)
{
    return process->seconds > 0 ? process->cost_ns / 1e9 / process->seconds * 100 : 0;
}

void process_join(const struct process *process, struct tally *sum, const struct tally *part)
{
    (is_sampled(process) ? tally_add : tally_join)(sum, part);
}

void process_narrow(const struct process *process, const struct tally *all, struct tally *part)
{
    // Calls that lost their stacks make the total a measure of something else.
    if (!is_sampled(process) && !process->lost[LOSS_STACK_TABLE_FULL].value)
        tally_narrow(part, all, &process->total);
}

Profile *profile_new(struct measures measures)
{
    Profile *profile = g_new0(Profile, 1);
    profile->measures = measures;
    profile->processes = g_ptr_array_new_with_free_func((GDestroyNotify)process_free);
    profile->notices = notices_new();
    return profile;
}

Profile *profile_new_like(const Profile *other)
{
    Profile *profile = profile_new(other->measures);
    profile->budget_pct = other->budget_pct;
    profile->seconds = other->seconds;
    profile->timestamp_us = other->timestamp_us;
    losses_add(profile->lost, other->lost);
    notices_add_all(profile->notices, other->notices);
    return profile;
}

void profile_free(Profile *profile)
{
    if (!profile)
        return;
    g_ptr_array_unref(profile->processes);
    g_array_unref(profile->notices);
    g_free(profile);
}

bool profile_is_imported(const Profile *profile)
{
    return profile->processes->len &&
           ((const struct process *)profile->processes->pdata[0])->about.imported;
}

void profile_losses(const Profile *profile, struct amount lost[LOSS_COUNT])
{
    memcpy(lost, profile->lost, sizeof(profile->lost));
    pointers_each(struct process, process, profile->processes)
        losses_add(lost, process->lost);
}
