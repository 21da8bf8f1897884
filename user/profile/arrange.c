#include "profile/arrange.h"

#include "base/scope.h"
#include "profile/outlook.h"

#include <math.h>
#include <string.h>

#define START_UP_S 10

const char *const group_names[] = {"process", "comm", "container", nullptr};
const char *const sort_names[] = {"bytes", "calls", "rss",  "growth", "cost",
                                  "pid",   "name",  "live", nullptr};

const char *group_name(const struct process *process, enum group group)
{
    return group == GROUP_CONTAINER ? process->about.container : process->about.comm;
}

uint64_t group_key(const struct process *process, enum group group)
{
    return group == GROUP_PROCESS ? process->about.id : (uintptr_t)group_name(process, group);
}

static void join(struct process *group, const struct about *member)
{
    struct about *about = &group->about;

    if (member->pid < about->pid) {
        about->pid = member->pid;
        about->comm = member->comm;
    }
    about->container = about->container == member->container ? about->container : nullptr;
    about->memory_limit = about->memory_limit == member->memory_limit ? about->memory_limit : 0;
    about_keep_least_room(about, member);
    if (member->seconds_to_limit.value &&
        (!about->seconds_to_limit.value ||
         member->seconds_to_limit.value < about->seconds_to_limit.value))
        about->seconds_to_limit = member->seconds_to_limit;
    about->runtime = about->runtime ? about->runtime : member->runtime;
    about->layers |= member->layers;
    about->has_sampler |= member->has_sampler;
    about->ended &= member->ended;
    about->unmeasured |= member->unmeasured;
    for (int i = 0; i < TREND_POINTS; i++)
        about->recent_rss[i] += member->recent_rss[i];
    if (member->rss >= 0)
        about->rss = MAX(about->rss, 0) + member->rss;
    if (!isnan(member->rss_growth))
        about->rss_growth = (isnan(about->rss_growth) ? 0 : about->rss_growth) + member->rss_growth;
}

// What rows are ordered by, the largest first.
struct ranks {
    double of[5];
};

static struct ranks ranks_of(const struct tally *tally, const struct holding *holding,
                             enum sort sort)
{
    struct ranks ranks = {{0, -1}};

    if (holding && (sort == SORT_LIVE || (sort == SORT_GROWTH && holding->verdict.trend)))
        ranks = (struct ranks){{sort == SORT_GROWTH ? holding->verdict.rate.value : 0,
                                holding->bytes.value, holding->peak_bytes.value}};
    if (holding && sort > SORT_COUNT)
        ranks = (struct ranks){{(sort == SORT_PEAK ? holding->peak_bytes : holding->blocks).value,
                                holding->bytes.value}};
    if (tally) {
        ranks.of[3] = (sort == SORT_CALLS ? tally->calls : tally->bytes).value;
        ranks.of[4] = (sort == SORT_CALLS ? tally->bytes : tally->calls).value;
    }
    return ranks;
}

static int ranks_order(struct ranks a, struct ranks b)
{
    for (size_t i = 0; i < G_N_ELEMENTS(a.of); i++)
        if (a.of[i] != b.of[i])
            return COMPARE(b.of[i], a.of[i]);
    return 0;
}

int holding_order(const struct holding *a, const struct holding *b, enum sort sort)
{
    return ranks_order(ranks_of(nullptr, a, sort), ranks_of(nullptr, b, sort));
}

int tally_order(const struct tally *a, const struct tally *b, enum sort sort)
{
    return ranks_order(ranks_of(a, nullptr, sort), ranks_of(b, nullptr, sort));
}

// Where blocks have been judged, their growth counts; for those that go unseen, that of RSS.
static double growth_of(const struct process *process)
{
    double of_rss = isnan(process->about.rss_growth) ? -INFINITY : process->about.rss_growth;

    if (!process->heap || !process->heap->total.verdict.trend)
        return of_rss;
    return fmax(process->heap->total.verdict.rate.value, process_live_caveat(process) ? of_rss : 0);
}

static double rank(const struct process *process, enum sort sort)
{
    switch (sort) {
    case SORT_BYTES:
        return process->total.bytes.value;
    case SORT_CALLS:
        return process->total.calls.value;
    case SORT_RSS:
        return (double)process->about.rss;
    case SORT_GROWTH:
        return growth_of(process);
    case SORT_COST:
        return process_overhead_pct(process);
    default:
        return 0;
    }
}

struct order {
    enum group group;
    enum sort sort;
};

static int compare_processes(const void *left, const void *right, void *data)
{
    const struct process *a = *(void *const *)left, *b = *(void *const *)right;
    enum group group = ((struct order *)data)->group;
    enum sort sort = ((struct order *)data)->sort;
    int order = sort == SORT_NAME
                    ? g_ascii_strcasecmp(group_name(a, group) ?: "", group_name(b, group) ?: "")
                    : COMPARE(rank(b, sort), rank(a, sort));

    if (!order)
        order = holding_order(a->heap ? &a->heap->total : nullptr,
                              b->heap ? &b->heap->total : nullptr, sort);
    if (!order && sort != SORT_PID)
        order = COMPARE(b->about.rss, a->about.rss);
    if (!order)
        order = COMPARE(a->about.pid, b->about.pid);
    return order ? order : COMPARE(a->about.id, b->about.id);
}

// What the ended members of a group never freed says nothing about those that run.
static void allow_for_unfollowed(struct process *group)
{
    if (group->heap && group->heap->has_ended)
        process_forget_levels(group);
    else if (group->heap)
        group->heap->lacks_members = true;
}

// Jobs that come and go would seem to fill a container, since nobody subtracts those that end.
static bool is_starting_up(const struct process *process, const Profile *profile)
{
    return process->seconds < fmin(0.9 * profile->seconds, START_UP_S);
}

Profile *profile_arranged(const Profile *profile, enum group group, enum sort sort)
{
    Profile *arranged = profile_new_like(profile);
    g_autoptr(GHashTable) groups = g_hash_table_new(nullptr, nullptr);
    bool has_settled = false;

    pointers_each(struct process, process, profile->processes)
        has_settled |= !is_starting_up(process, profile);
    pointers_each(struct process, process, profile->processes) {
        struct about about = process->about;
        if (group != GROUP_PROCESS && has_settled && is_starting_up(process, profile))
            about.rss_growth = NAN;
        void *key = GSIZE_TO_POINTER(group_key(process, group));
        struct process *sum = g_hash_table_lookup(groups, key);
        if (sum) {
            join(sum, &about);
            process_hold_names(sum);
        } else {
            sum = process_new(&about);
            sum->members =
                group == GROUP_PROCESS ? nullptr : g_array_new(false, false, sizeof(int));
            g_hash_table_insert(groups, key, sum);
            g_ptr_array_add(arranged->processes, sum);
        }
        if (sum->members)
            g_array_append_val(sum->members, process->about.pid);
        sum->seconds += process->seconds;
        process_add(sum, process);
    }
    pointers_each(struct process, process, profile->processes)
        if (!process->heap && !process->about.ended)
            allow_for_unfollowed(
                g_hash_table_lookup(groups, GSIZE_TO_POINTER(group_key(process, group))));
    pointers_each(struct process, sum, arranged->processes)
        if (sum->members && profile->measures.live)
            process_judge(sum);
    pointers_each(struct process, sum, arranged->processes)
        if (group == GROUP_CONTAINER && !profile->measures.live && sum->about.memory_limit)
            process_foresee(sum, arranged);
    arranged->group = group;
    g_ptr_array_sort_with_data(arranged->processes, compare_processes,
                               &(struct order){group, sort});
    return arranged;
}

double tally_share(const struct tally *part, const struct tally *all, enum sort sort)
{
    return sort == SORT_CALLS ? part->calls.value / MAX(all->calls.value, 1)
                              : part->bytes.value / MAX(all->bytes.value, 1);
}

// Copies of what is compared: to follow the pointers of many rows would miss the cache each time.
struct ranked {
    struct ranks ranks;
    enum layer layer;
    uint64_t key;
    struct row *row;
};

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    int order = ranks_order(a->ranks, b->ranks);

    order = order ? order : COMPARE(a->layer, b->layer);
    return order ? order : COMPARE(a->key, b->key);
}

// With no sort, by layer and key alone.
static GPtrArray *rows_sorted(GHashTable *rows, const enum sort *sort)
{
    unsigned count = g_hash_table_size(rows);
    g_autoptr(GArray) all = g_array_sized_new(false, false, sizeof(struct ranked), count);
    GPtrArray *sorted = g_ptr_array_sized_new(count);

    table_each(struct row, row, rows) {
        struct ranked ranked = {.layer = row->layer, .key = row->key, .row = row};
        if (sort)
            ranked.ranks = ranks_of(&row->tally, row->holding, *sort);
        g_array_append_val(all, ranked);
    }
    g_array_sort(all, compare_ranked);
    array_each(struct ranked, ranked, all)
        g_ptr_array_add(sorted, ranked->row);
    return sorted;
}

GPtrArray *process_sizes(const struct process *process)
{
    return rows_sorted(process->sizes, nullptr);
}

GPtrArray *process_stacks(const struct process *process, enum sort sort)
{
    return rows_sorted(process->stacks, &sort);
}
