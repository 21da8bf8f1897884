#include "profile/history.h"

#include "base/scope.h"
#include "profile/arrange.h"
#include "profile/totals.h"

#include <math.h>
#include <string.h>

#define GROWTH_MEMORY_S 10.0
#define ENDED_LIFE_S 5.0

struct record {
    struct process *total;
    double absent_s;
};

struct history {
    GHashTable *records;
    Totals *departed;
    double seconds;
    struct amount lost[LOSS_COUNT];
};

static void free_record(void *data)
{
    struct record *record = data;
    process_free(record->total);
    g_free(record);
}

History *history_new(void)
{
    History *history = g_new0(History, 1);
    history->records = g_hash_table_new_full(nullptr, nullptr, nullptr, free_record);
    history->departed = totals_new((struct measures){});
    return history;
}

void history_free(History *history)
{
    if (!history)
        return;
    g_hash_table_unref(history->records);
    totals_free(history->departed);
    g_free(history);
}

static void carry_rss(struct about *now, const struct process *before, double seconds)
{
    const struct about *old = &before->about;

    if (now->rss < 0)
        return;
    for (int i = 0; i < TREND_POINTS; i++)
        now->recent_rss[i] =
            i + 1 < TREND_POINTS && before->seconds ? old->recent_rss[i + 1] : now->rss;
    if (!isnan(old->rss_growth) && !isnan(now->rss_growth) && seconds > 0) {
        double weight = seconds / (seconds + fmin(before->seconds, GROWTH_MEMORY_S));
        now->rss_growth = old->rss_growth + weight * (now->rss_growth - old->rss_growth);
    }
}

static void age_records(History *history, double seconds, uint32_t kept)
{
    // It takes no time, so the totals forget nothing.
    g_autoptr(Profile) leaving = profile_new((struct measures){});

    table_each(struct record, record, history->records) {
        if (record->absent_s <= ENDED_LIFE_S || record->total->about.id == kept) {
            record->absent_s += seconds;
            continue;
        }
        record->total->about.ended = true;
        if (record->total->total.calls.value > 0)
            g_ptr_array_add(leaving->processes, g_steal_pointer(&record->total));
        g_hash_table_iter_remove(&record_at);
    }
    if (leaving->processes->len)
        totals_add(history->departed, leaving);
}

void history_add(History *history, Profile *period, uint32_t kept)
{
    age_records(history, period->seconds, kept);
    history->seconds += period->seconds;
    losses_add(history->lost, period->lost);
    pointers_each(struct process, process, period->processes) {
        void *id = GUINT_TO_POINTER(process->about.id);
        struct record *record = g_hash_table_lookup(history->records, id);
        if (!record) {
            record = g_new0(struct record, 1);
            record->total = process_new(&process->about);
            g_hash_table_insert(history->records, id, record);
        }
        carry_rss(&process->about, record->total, process->seconds);
        record->absent_s = 0;
        record->total->about = process->about;
        process_hold_names(record->total);
        record->total->seconds += process->seconds;
        g_array_set_size(record->total->notices, 0);
        process_drop_levels(record->total);
        process_add(record->total, process);
    }
}

void history_recall_ended(const History *history, Profile *period)
{
    table_each(struct record, record, history->records) {
        struct about about = record->total->about;
        about.ended = true;
        if (record->absent_s > 0)
            g_ptr_array_add(period->processes, process_new(&about));
    }
}

struct process *history_total(const History *history, enum group group, uint64_t key)
{
    struct process *sum = nullptr;

    table_each(struct record, record, history->records) {
        if (group_key(record->total, group) != key)
            continue;
        sum = sum ? sum : process_new(&record->total->about);
        sum->seconds = fmax(sum->seconds, record->total->seconds);
        process_add(sum, record->total);
    }
    pointers_each(struct process, departed, history->departed->profile->processes)
        if (sum && group != GROUP_PROCESS && group_key(departed, group) == key)
            process_add(sum, departed);
    return sum;
}

static struct process *add_copy(Profile *profile, const struct process *process)
{
    struct process *copy = process_new(&process->about);

    process_add(copy, process);
    copy->seconds = process->seconds;
    g_ptr_array_add(profile->processes, copy);
    return copy;
}

Profile *history_profile(const History *history, const Profile *last)
{
    Profile *profile = profile_new_like(last);
    uint32_t last_id = 0;

    profile->seconds = history->seconds;
    memcpy(profile->lost, history->lost, sizeof(profile->lost));
    table_each(struct record, record, history->records) {
        add_copy(profile, record->total);
        last_id = MAX(last_id, record->total->about.id);
    }
    pointers_each(struct process, departed, history->departed->profile->processes)
        add_copy(profile, departed)->about.id = ++last_id;
    return profile;
}
