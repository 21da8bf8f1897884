#include "profile/outlook.h"

#include "base/scope.h"
#include "profile/trend.h"

#include <math.h>

#define LAST (HOLDING_STEPS - 1)

const char *process_live_caveat(const struct process *process)
{
    static const char *const hiding_notices[] = {"live_over_budget", "live_small_objects",
                                                 "live_unknown",     "no_access",
                                                 "no_allocator",     "not_covered",
                                                 "over_budget",      "memory_limit",
                                                 "unreadable_file",  "file_changed",
                                                 "attach_failed",    "probes_missing",
                                                 "python_allocator", nullptr};

    array_each(struct notice, notice, process->notices)
        if (g_strv_contains(hiding_notices, notice->code))
            return notice->message;
    return nullptr;
}

static struct amount growing_stacks(const struct process *process)
{
    struct amount rate = {};
    table_each(struct row, row, process->stacks)
        if (holding_grows(row->holding))
            amount_add(&rate, row->holding->verdict.rate);
    return rate;
}

void process_judge(struct process *process)
{
    struct heap *heap = process->heap;

    if (!heap)
        return;
    table_each(struct row, row, process->stacks)
        if (row->holding)
            row->holding->verdict = trend_judge(row->holding, heap);

    // Churn can hide a leak in the total, and a leak can be spread too thin for any one stack.
    struct verdict *verdict = &heap->total.verdict;
    struct amount rate = growing_stacks(process);
    *verdict = trend_judge(&heap->total, heap);
    if (rate.value > verdict->rate.value) {
        verdict->trend = TREND_GROWING;
        verdict->rate = rate;
    }
    if (!process->members) {
        heap->followed = 1;
        heap->growing = holding_grows(&heap->total);
    }
}

// A limit is on what is resident, so requests have no say in when it is reached.
static struct amount resident_growth(const struct process *process)
{
    const struct heap *heap = process->heap;

    if (process->about.ended)
        return amount_exact(0);
    if (heap && heap->has_history && !heap->lacks_members)
        return trend_slope(heap->anonymous_rss, heap->seconds);
    return amount_exact(isnan(process->about.rss_growth) ? 0 : process->about.rss_growth);
}

// The processes under one limit use up its room together.
void process_foresee(struct process *process, const Profile *profile)
{
    struct about *about = &process->about;
    struct amount rate = {};

    if (!about->has_room || resident_growth(process).value <= 0)
        return;
    pointers_each(struct process, other, profile->processes)
        if (other->about.container == about->container &&
            other->about.memory_limit == about->memory_limit)
            amount_add(&rate, resident_growth(other));
    if (amount_low(rate) <= 0)
        return;
    double room = 60 * fmax((double)about->memory_room, 1), seconds = room / rate.value;
    about->seconds_to_limit = (struct amount){seconds, 0, seconds - room / amount_high(rate),
                                              room / amount_low(rate) - seconds, rate.estimated};
}

void profile_judge(Profile *profile)
{
    pointers_each(struct process, process, profile->processes) {
        process_judge(process);
        process_foresee(process, profile);
    }
}

static struct amount difference(struct amount whole, struct amount part)
{
    whole.value -= part.value;
    whole.variance += part.variance;
    return whole;
}

bool process_growth(const struct process *process, const Profile *profile, struct growth *growth)
{
    const struct heap *heap = process->heap;

    if (!heap || !heap->has_history || heap->has_ended || heap->lacks_members ||
        profile->measures.filtered)
        return false;
    struct amount live = trend_rate(&heap->total, heap->seconds);
    growth->rss = trend_slope(heap->anonymous_rss, heap->seconds);
    growth->growing = growing_stacks(process);
    growth->others = difference(live, growth->growing);
    growth->unexplained = difference(growth->rss, live);
    return true;
}

bool process_residence(const struct process *process, const Profile *profile,
                       struct residence *residence)
{
    const struct heap *heap = process->heap;

    if (!heap || heap->has_ended || heap->lacks_members || !profile->measures.live ||
        profile->measures.filtered || profile->measures.older_ns)
        return false;
    const struct holding *total = &heap->total;
    double rss = heap->anonymous_rss[LAST], gap = fmax(rss - total->bytes.value, 0);
    double gap_at_first = fmax(heap->anonymous_rss[0] - total->history[0], 0);
    double kept = fmax(fmin(gap - gap_at_first, total->peak_bytes.value - total->bytes.value), 0);

    *residence = (struct residence){rss, (double)heap->file_rss,
                                    fmax(amount_low(total->bytes) - rss, 0), kept, gap - kept};
    return true;
}
