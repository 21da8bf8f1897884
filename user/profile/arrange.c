#include "profile/arrange.h"

#include "base/scope.h"
#include "profile/outlook.h"

#include <math.h>
#include <string.h>

const char *const group_names[] = {"process", "comm", "container", NULL};
const char *const sort_names[] = {"bytes", "calls", "rss",  "growth", "cost",
                                  "pid",   "name",  "live", NULL};

uint64_t group_key(const struct process *process, enum group group)
{
    if (group == GROUP_PROCESS)
        return process->about.id;
    return (uintptr_t)(group == GROUP_COMM ? process->about.comm : process->about.container);
}

static void join(struct process *group, const struct about *member)
{
    struct about *about = &group->about;

    if (member->pid < about->pid) {
        about->pid = member->pid;
        about->comm = member->comm;
    }
    about->container = about->container == member->container ? about->container : NULL;
    about->memory_limit = about->memory_limit == member->memory_limit ? about->memory_limit : 0;
    if (member->has_room && (!about->has_room || member->memory_room < about->memory_room))
        about->memory_room = member->memory_room;
    about->has_room |= member->has_room;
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

int holding_order(const struct holding *a, const struct holding *b, enum sort sort)
{
    static const struct holding unknown = {.bytes.value = -1};

    a = a ? a : &unknown;
    b = b ? b : &unknown;
    if (sort != SORT_LIVE && !(sort == SORT_GROWTH && (a->verdict.trend || b->verdict.trend)))
        return 0;
    int order = sort == SORT_GROWTH ? COMPARE(b->verdict.rate.value, a->verdict.rate.value) : 0;
    order = order ? order : COMPARE(b->bytes.value, a->bytes.value);
    return order ? order : COMPARE(b->peak_bytes.value, a->peak_bytes.value);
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

static int compare_processes(const void *left, const void *right, void *data)
{
    const struct process *a = *(void *const *)left, *b = *(void *const *)right;
    enum sort sort = *(enum sort *)data;
    int order = sort == SORT_NAME ? g_ascii_strcasecmp(a->about.comm, b->about.comm)
                                  : COMPARE(rank(b, sort), rank(a, sort));

    if (!order)
        order =
            holding_order(a->heap ? &a->heap->total : NULL, b->heap ? &b->heap->total : NULL, sort);
    if (!order && sort != SORT_PID)
        order = COMPARE(b->about.rss, a->about.rss);
    if (!order)
        order = COMPARE(a->about.pid, b->about.pid);
    return order ? order : COMPARE(a->about.id, b->about.id);
}

Profile *profile_arranged(const Profile *profile, enum group group, enum sort sort)
{
    Profile *arranged = profile_new_like(profile);
    g_autoptr(GHashTable) groups = g_hash_table_new(NULL, NULL);

    pointers_each(struct process, process, profile->processes) {
        void *key = GSIZE_TO_POINTER(group_key(process, group));
        struct process *sum = g_hash_table_lookup(groups, key);
        if (sum) {
            join(sum, &process->about);
        } else {
            sum = process_new(&process->about);
            sum->members = group == GROUP_PROCESS ? NULL : g_array_new(false, false, sizeof(int));
            g_hash_table_insert(groups, key, sum);
            g_ptr_array_add(arranged->processes, sum);
        }
        if (sum->members)
            g_array_append_val(sum->members, process->about.pid);
        sum->seconds += process->seconds;
        process_add(sum, process);
    }
    pointers_each(struct process, sum, arranged->processes)
        if (sum->members && profile->measures.live)
            process_judge(sum);
    pointers_each(struct process, sum, arranged->processes)
        if (group == GROUP_CONTAINER && !profile->measures.live && sum->about.memory_limit)
            process_foresee(sum, arranged);
    arranged->group = group;
    g_ptr_array_sort_with_data(arranged->processes, compare_processes, &sort);
    return arranged;
}

static int compare_sizes(const void *left, const void *right, G_GNUC_UNUSED void *data)
{
    const struct row *a = *(void *const *)left, *b = *(void *const *)right;
    return a->layer != b->layer ? COMPARE(a->layer, b->layer) : COMPARE(a->key, b->key);
}

int tally_order(const struct tally *a, const struct tally *b, enum sort sort)
{
    int by_calls = COMPARE(b->calls.value, a->calls.value);
    int by_bytes = COMPARE(b->bytes.value, a->bytes.value);
    return (sort == SORT_CALLS && by_calls) || !by_bytes ? by_calls : by_bytes;
}

double tally_share(const struct tally *part, const struct tally *all, enum sort sort)
{
    return sort == SORT_CALLS ? part->calls.value / MAX(all->calls.value, 1)
                              : part->bytes.value / MAX(all->bytes.value, 1);
}

static int compare_stacks(const void *left, const void *right, void *data)
{
    const struct row *a = *(void *const *)left, *b = *(void *const *)right;
    int order = holding_order(a->holding, b->holding, *(enum sort *)data);

    order = order ? order : tally_order(&a->tally, &b->tally, *(enum sort *)data);
    return order ? order : compare_sizes(left, right, NULL);
}

static GPtrArray *rows_sorted(GHashTable *rows, GCompareDataFunc compare, enum sort sort)
{
    GPtrArray *sorted = g_ptr_array_sized_new(g_hash_table_size(rows));
    table_each(struct row, row, rows)
        g_ptr_array_add(sorted, row);
    g_ptr_array_sort_with_data(sorted, compare, &sort);
    return sorted;
}

GPtrArray *process_sizes(const struct process *process)
{
    return rows_sorted(process->sizes, compare_sizes, SORT_BYTES);
}

GPtrArray *process_stacks(const struct process *process, enum sort sort)
{
    return rows_sorted(process->stacks, compare_stacks, sort);
}
