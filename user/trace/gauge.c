#include "trace/gauge.h"

#include "base/clock.h"
#include "base/scope.h"
#include "proc/charge.h"

#include <math.h>
#include <string.h>

#define HISTORY (60 * SECOND)
#define MOST_LIMITS 8
#define LIMITS_LIFE SECOND
// The charge that failed may be for a huge page, and others free theirs while the kernel logs it.
#define AT_LIMIT_WITHIN(limit) ((4 << 20) + (limit) / 10)
#define NO_LIMIT (1LL << 62)
#define MOST_UNEXPLAINED 0.1
#define DISTANT_S 600

struct level {
    int64_t limit, held;
    unsigned height; // 0 for the cgroup itself, 1 for its parent
};

struct reading {
    int64_t time;
    struct charge charge;
    unsigned limits;
    struct level levels[MOST_LIMITS];
};

struct gauge {
    const struct tenant *tenant;
    GQueue readings;
    GPtrArray *ancestors; // their cgroups, by height
    int64_t since, limits_found_at;
    bool was_at_limit; // at the last kill
    int64_t peak, peaks[KIND_COUNT];
    int64_t oom_kills; // the last that was known
};

Gauge *gauge_new(const struct tenant *tenant)
{
    Gauge *gauge = g_new0(Gauge, 1);

    gauge->tenant = tenant;
    gauge->since = clock_now();
    gauge->oom_kills = charge_oom_kills(tenant->directory);
    gauge->ancestors = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(gauge->ancestors, nullptr);
    return gauge;
}

void gauge_free(Gauge *gauge)
{
    if (!gauge)
        return;
    g_queue_clear_full(&gauge->readings, g_free);
    g_ptr_array_unref(gauge->ancestors);
    g_free(gauge);
}

static struct reading *last(const Gauge *gauge)
{
    return gauge->readings.tail->data;
}

static void add_reading(Gauge *gauge, const struct reading *reading)
{
    GQueue *readings = &gauge->readings;

    g_queue_push_tail(readings, g_memdup2(reading, sizeof(*reading)));
    while (readings->length > 2 &&
           ((struct reading *)readings->head->data)->time < reading->time - HISTORY)
        g_free(g_queue_pop_head(readings));
    gauge->peak = MAX(gauge->peak, reading->charge.of[CHARGE_USAGE]);
    for (enum kind kind = 0; kind < KIND_COUNT; kind++)
        gauge->peaks[kind] = MAX(gauge->peaks[kind], charge_of_kind(&reading->charge, kind));
}

static void find_limits(Gauge *gauge, struct reading *reading)
{
    g_autofree char *directory = g_strdup(gauge->tenant->directory);

    for (unsigned height = 0; reading->limits < MOST_LIMITS && charge_is_counted(directory);
         height++, *strrchr(directory, '/') = '\0') {
        int64_t limit = charge_limit(directory);
        if (height == gauge->ancestors->len)
            g_ptr_array_add(gauge->ancestors, g_path_get_dirname(gauge->ancestors->pdata[height - 1]
                                                                     ?: gauge->tenant->cgroup));
        if (limit)
            reading->levels[reading->limits++] = (struct level){limit, .height = height};
    }
    gauge->limits_found_at = reading->time;
}

static bool read_level(const Gauge *gauge, struct charge charge, struct level *level)
{
    g_autofree char *directory = g_strdup(gauge->tenant->directory);

    for (unsigned height = 0; height < level->height; height++)
        *strrchr(directory, '/') = '\0';
    if (level->height && !charge_read(directory, &charge))
        return false;
    level->held = charge_held(&charge);
    return true;
}

bool gauge_read(Gauge *gauge)
{
    struct reading reading = {.time = clock_now()};

    if (!charge_read(gauge->tenant->directory, &reading.charge))
        return false;
    // A runtime sets the limit just after it has made the cgroup.
    if (!gauge->readings.length || reading.time < gauge->since + LIMITS_LIFE ||
        reading.time > gauge->limits_found_at + LIMITS_LIFE) {
        find_limits(gauge, &reading);
    } else {
        reading.limits = last(gauge)->limits;
        memcpy(reading.levels, last(gauge)->levels, sizeof(reading.levels));
    }
    for (unsigned i = 0; i < reading.limits; i++)
        if (!read_level(gauge, reading.charge, &reading.levels[i]))
            return false;
    if (!tenant_exists(gauge->tenant))
        return false;
    add_reading(gauge, &reading);
    return true;
}

static bool adds_up(const struct charge *charge)
{
    int64_t unexplained = charge_of_kind(charge, KIND_UNEXPLAINED);
    return charge->of[CHARGE_SHMEM] <= charge->of[CHARGE_FILE] &&
           (double)ABS(unexplained) <=
               MOST_UNEXPLAINED * (double)charge->of[CHARGE_USAGE] + 8 * CHARGE_NOISE;
}

// Takes what `from` has of the items that `charge` has too.
static bool take_items(struct charge *charge, const struct charge *from)
{
    struct charge taken = *charge;

    for (enum charge_item item = 0; item < CHARGE_ITEMS; item++)
        if (from->of[item] != UNCOUNTED &&
            (taken.of[item] != UNCOUNTED || item == CHARGE_SLAB_RECLAIMABLE ||
             item == CHARGE_SLAB_UNRECLAIMABLE))
            taken.of[item] = from->of[item];
    if (adds_up(&taken))
        *charge = taken;
    return adds_up(&taken);
}

void gauge_add_slab(Gauge *gauge, const struct charge *charge)
{
    __s64 *of = last(gauge)->charge.of;

    if (of[CHARGE_SLAB_RECLAIMABLE] != UNCOUNTED)
        return;
    of[CHARGE_SLAB_RECLAIMABLE] = charge->of[CHARGE_SLAB_RECLAIMABLE];
    of[CHARGE_SLAB_UNRECLAIMABLE] = charge->of[CHARGE_SLAB_UNRECLAIMABLE];
}

// Of the limits that have been read, the one that the kernel names.
static struct level level_at_kill(const struct reading *reading, const struct oom_kill *kill)
{
    const struct charge *charge = &reading->charge;
    struct level level = {kill->limit,
                          kill->limit_usage - (charge->of[CHARGE_USAGE] - charge_held(charge)), 0};
    bool is_shared = kill->limit_usage > charge->of[CHARGE_USAGE] + CHARGE_NOISE;

    for (unsigned i = reading->limits; i--;)
        if (reading->levels[i].limit == kill->limit && (reading->levels[i].height || !is_shared))
            level.height = reading->levels[i].height;
    return level;
}

static void explain_by_victim(struct charge *charge, int64_t usage, int64_t victim_growth)
{
    charge->of[CHARGE_USAGE] = usage;
    charge->of[CHARGE_ANON] +=
        CLAMP(charge_of_kind(charge, KIND_UNEXPLAINED), 0, MAX(victim_growth, 0));
}

// The kernel's sums by kind were stale. All but anonymous memory outlives the victim, unless the
// container ends with it.
static void reconstruct(const Gauge *gauge, struct charge *charge, int64_t usage,
                        int64_t victim_growth)
{
    struct charge after;

    if (charge_read(gauge->tenant->directory, &after)) {
        after.of[CHARGE_ANON] = charge->of[CHARGE_ANON];
        explain_by_victim(&after, usage, victim_growth);
        if (take_items(charge, &after))
            return;
    }
    explain_by_victim(charge, usage, victim_growth);
}

bool gauge_add_kill(Gauge *gauge, const struct oom_kill *kill, int64_t victim_growth)
{
    while (gauge->readings.length > 1 && last(gauge)->time > kill->time_ns)
        g_free(g_queue_pop_tail(&gauge->readings));

    struct reading reading = *last(gauge);
    bool is_whole = take_items(&reading.charge, &kill->charge);
    if (!is_whole)
        reconstruct(gauge, &reading.charge, kill->charge.of[CHARGE_USAGE], victim_growth);
    reading.time = MAX(kill->time_ns, reading.time);
    reading.levels[0] = level_at_kill(&reading, kill);
    reading.limits = kill->limit < NO_LIMIT;
    gauge->limits_found_at = 0;
    gauge->was_at_limit = kill->limit - kill->limit_usage < AT_LIMIT_WITHIN(kill->limit);
    gauge->oom_kills = MAX(gauge->oom_kills, 0) + 1;
    add_reading(gauge, &reading);
    return is_whole;
}

const struct charge *gauge_charge(const Gauge *gauge)
{
    return &last(gauge)->charge;
}

double gauge_fill(const Gauge *gauge, double least_share)
{
    const struct reading *now = last(gauge);
    double fill = 0;

    for (unsigned i = 0; i < now->limits; i++)
        if ((double)charge_held(&now->charge) >= least_share * (double)now->levels[i].held)
            fill = fmax(fill, (double)now->levels[i].held / (double)now->levels[i].limit);
    return fill;
}

static double seconds_left(const struct reading *then, const struct level *level, double seconds)
{
    for (const struct level *old = then->levels; old < then->levels + then->limits; old++)
        if (old->height == level->height && level->held - old->held > CHARGE_NOISE)
            return (double)MAX(level->limit - level->held, 0) * seconds /
                   (double)(level->held - old->held);
    return NAN;
}

struct standing gauge_standing(const Gauge *gauge)
{
    const struct tenant *tenant = gauge->tenant;
    const struct reading *then = gauge->readings.head->data, *now = last(gauge);
    double seconds = (double)(now->time - then->time) / SECOND;
    int64_t change = charge_held(&now->charge) - charge_held(&then->charge);
    int64_t kills = tenant_exists(tenant) ? charge_oom_kills(tenant->directory) : UNCOUNTED;
    struct standing best = {
        .name = tenant->container.name,
        .runtime = tenant->container.runtime,
        .cgroup = tenant->cgroup,
        .charge = now->charge,
        .seconds_to_limit = NAN,
        .growth = seconds > 0 ? (ABS(change) > CHARGE_NOISE) * (double)change * 60 / seconds : NAN,
        .pressure_pct = charge_pressure(tenant->directory),
        .oom_kills = MAX(kills, gauge->oom_kills),
    };

    for (const struct level *level = now->levels; level < now->levels + now->limits; level++) {
        struct standing under = best;
        under.limit = level->limit;
        under.limit_held = level->held;
        under.limit_cgroup = gauge->ancestors->pdata[level->height];
        under.seconds_to_limit = seconds_left(then, level, seconds);
        // On a node the pods' sum is always on the move, which must not hide a container that is
        // full.
        if (under.seconds_to_limit > DISTANT_S && standing_fill(&under) < standing_fill(&best))
            continue;
        if (!best.limit || standing_order(&under, &best) < 0)
            best = under;
    }
    return best;
}

void gauge_describe(const Gauge *gauge, Account *account)
{
    int64_t now = last(gauge)->time, due = 0;

    account->standing = gauge_standing(gauge);
    account->timestamp_us = g_get_real_time() - (clock_now() - now) / MICROSECOND;
    account->seconds = (double)(now - gauge->since) / SECOND;
    account->was_at_limit = gauge->was_at_limit;
    account->peak = gauge->peak;
    memcpy(account->peaks, gauge->peaks, sizeof(account->peaks));
    // One a second, and all of the last two seconds.
    for (const GList *link = gauge->readings.head; link; link = link->next) {
        const struct reading *reading = link->data;
        struct moment moment = {(double)(now - reading->time) / SECOND, reading->charge};
        if (reading->time < due && reading->time < now - 2 * SECOND)
            continue;
        due = reading->time + SECOND - 50 * MILLISECOND;
        g_array_append_val(account->history, moment);
    }
}
