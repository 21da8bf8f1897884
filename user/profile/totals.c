#include "profile/totals.h"

#include "base/scope.h"
#include "base/text.h"

#include <math.h>

#define READINGS_IN_LIFE 100

static unsigned hash_names(const void *key)
{
    const struct about *about = key;
    return g_direct_hash(about->comm) * 31 + g_direct_hash(about->container);
}

static int names_equal(const void *left, const void *right)
{
    const struct about *a = left, *b = right;
    return a->comm == b->comm && a->container == b->container;
}

Totals *totals_new(struct measures measures)
{
    Totals *totals = g_new0(Totals, 1);
    totals->profile = profile_new(measures);
    totals->series = g_ptr_array_new_with_free_func(g_free);
    totals->by_name = g_hash_table_new(hash_names, names_equal);
    return totals;
}

void totals_free(Totals *totals)
{
    if (!totals)
        return;
    g_hash_table_unref(totals->by_name);
    g_ptr_array_unref(totals->series);
    profile_free(totals->profile);
    g_free(totals);
}

static void clear_levels(struct series *series)
{
    struct about *about = &series->sum->about;

    series->processes = series->followed = 0;
    about->ended = true;
    about->rss = -1;
    about_set_limit(about, 0, 0);
    process_drop_levels(series->sum);
    g_array_set_size(series->sum->notices, 0);
}

static struct series *series_of(Totals *totals, const struct about *member)
{
    struct about about = {.comm = member->comm, .container = member->container, .rss_growth = NAN};
    struct series *series = g_hash_table_lookup(totals->by_name, &about);

    if (!series && totals->series->len >= MOST_SERIES) {
        about.comm = text_name(OTHER_SERIES);
        about.container = nullptr;
        series = g_hash_table_lookup(totals->by_name, &about);
    }
    if (series)
        return series;
    about.id = ++totals->last_id;
    series = g_new0(struct series, 1);
    series->sum = process_new(&about);
    clear_levels(series);
    g_ptr_array_add(totals->series, series);
    g_ptr_array_add(totals->profile->processes, series->sum);
    g_hash_table_insert(totals->by_name, &series->sum->about, series);
    return series;
}

static void widen(struct bounds *bounds, struct amount amount)
{
    bounds->low += amount_low(amount);
    bounds->high += amount_high(amount);
}

static void add_running(struct series *series, const struct process *process)
{
    struct about *about = &series->sum->about;
    const struct about *member = &process->about;
    bool has_same_limit = !series->processes || about->memory_limit == member->memory_limit;

    about->ended = false;
    about->memory_limit = has_same_limit ? member->memory_limit : 0;
    about_keep_least_room(about, member);
    if (member->rss >= 0)
        about->rss = MAX(about->rss, 0) + member->rss;
    series->processes++;
    series->followed += process->heap != nullptr;
}

static void add_process(struct series *series, struct process *process)
{
    struct about *about = &series->sum->about;

    if (process->about.ended)
        process_drop_levels(process);
    else
        add_running(series, process);
    about->runtime = about->runtime ? about->runtime : process->about.runtime;
    about->layers |= process->about.layers;
    about->has_sampler |= process->about.has_sampler;
    widen(&series->calls, process->total.calls);
    widen(&series->bytes, process->total.bytes);
    series->absent_s = 0;
    series->sum->seconds += process->seconds;
    process_add(series->sum, process);
}

// The older a series, the farther apart are its readings, so that they cover all its life. The last
// one moves on until it is far enough from the one before.
static void note_rss(struct process *sum, int64_t now_us)
{
    GArray *readings = sum->readings;

    if (sum->about.rss < 0)
        return;
    if (readings && readings->len > 2) {
        const struct rss_reading *first = (void *)readings->data, *last = first + readings->len - 1;
        if (last[0].timestamp_us - last[-1].timestamp_us <
            (now_us - first->timestamp_us) / READINGS_IN_LIFE)
            g_array_set_size(readings, readings->len - 1);
    }
    process_add_reading(sum, (struct rss_reading){now_us, sum->about.rss});
}

static void forget_absent(Totals *totals)
{
    double life = totals->series->len >= MOST_SERIES ? CROWDED_SERIES_LIFE_S : SERIES_LIFE_S;

    for (unsigned i = totals->series->len; i--;) {
        const struct series *series = totals->series->pdata[i];
        if (series->absent_s <= life)
            continue;
        g_hash_table_remove(totals->by_name, &series->sum->about);
        g_ptr_array_remove_index_fast(totals->profile->processes, i);
        g_ptr_array_remove_index_fast(totals->series, i);
    }
}

struct idle_stack {
    struct process *sum;
    struct row *row;
};

static int lightest_first(const void *left, const void *right)
{
    const struct idle_stack *a = left, *b = right;
    return COMPARE(a->row->tally.bytes.value, b->row->tally.bytes.value);
}

// Down to three quarters, so that new stacks have time to gain weight. Live blocks keep theirs.
static void forget_light_stacks(Profile *profile)
{
    g_autoptr(GArray) idle = g_array_new(false, false, sizeof(struct idle_stack));
    unsigned count = 0;

    pointers_each(struct process, sum, profile->processes)
        count += g_hash_table_size(sum->stacks);
    if (count <= MOST_TOTAL_STACKS)
        return;
    pointers_each(struct process, sum, profile->processes)
        table_each(struct row, row, sum->stacks)
            if (!row->holding || !row->holding->bytes.value)
                g_array_append_vals(idle, &(struct idle_stack){sum, row}, 1);
    g_array_sort(idle, lightest_first);
    g_array_set_size(idle, MIN(idle->len, count - MOST_TOTAL_STACKS / 4 * 3));
    array_each(struct idle_stack, stack, idle) {
        amount_add(&stack->sum->lost[LOSS_STACK_TABLE_FULL], stack->row->tally.calls);
        g_hash_table_remove(stack->sum->stacks, stack->row);
    }
}

void totals_add(Totals *totals, Profile *period)
{
    Profile *profile = totals->profile;

    pointers_each(struct series, series, totals->series) {
        series->absent_s += period->seconds;
        clear_levels(series);
    }
    pointers_each(struct process, process, period->processes)
        add_process(series_of(totals, &process->about), process);
    pointers_each(struct process, sum, profile->processes)
        note_rss(sum, period->timestamp_us);
    forget_absent(totals);
    forget_light_stacks(profile);

    profile->budget_pct = period->budget_pct;
    profile->seconds += period->seconds;
    profile->timestamp_us = period->timestamp_us;
    losses_add(profile->lost, period->lost);
    g_array_set_size(profile->notices, 0);
    notices_add_all(profile->notices, period->notices);
}
