#include "profile/merge.h"

#include "base/scope.h"
#include "profile/outlook.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define LEAST_OVERLAP_S 0.1 // a run's timestamp is a little later than its end

struct merger {
    Profile *sum;
    bool is_same_run;
    GHashTable *known; // the sum's processes, by identity_of()
    GHashTable *ends;  // the timestamp of the last profile that had each of them
    uint32_t last_id;
};

const char *profile_other_scope(const Profile *a, const Profile *b)
{
    const struct measures *x = &a->measures, *y = &b->measures;

    return x->filtered != y->filtered || x->globs != y->globs ? "that --include or --exclude"
           : x->min_size != y->min_size                       ? "that --min-size"
           : x->max_size != y->max_size                       ? "that --max-size"
           : x->older_ns != y->older_ns                       ? "that --older"
           : x->native != y->native                           ? "--native"
                                                              : nullptr;
}

const char *profile_mismatch(const Profile *a, const Profile *b)
{
    const struct measures *x = &a->measures, *y = &b->measures;

    return profile_is_imported(a) != profile_is_imported(b) ? "another tool's figures"
           : x->touches != y->touches                       ? "first touches"
           : x->stacks != y->stacks                         ? "stacks"
           : x->live != y->live                             ? "the trends of `leaks`"
           : x->by_class != y->by_class                     ? "size classes"
                                                            : profile_other_scope(a, b);
}

static char *identity_of(const struct about *about, bool is_same_run)
{
    if (is_same_run)
        return g_strdup_printf("%u", about->id);
    return g_strdup_printf("%p %d %" PRIu64 " %p %p", about->origin, about->pid, about->start_time,
                           about->comm, about->container);
}

static char *identity_in_run(const struct about *about)
{
    g_autofree char *identity = identity_of(about, false);
    return g_strconcat(about->run, " ", identity, nullptr);
}

// Of a sum of several, the timestamp is that of the last alone.
static const char *only_run_of(const Profile *profile)
{
    const char *run = nullptr;

    pointers_each(struct process, process, profile->processes) {
        if (!process->about.run || (run && process->about.run != run))
            return nullptr;
        run = process->about.run;
    }
    return run;
}

void profile_drop_superseded(Profile *profile, GHashTable *seen)
{
    const char *run = only_run_of(profile);
    g_autoptr(GPtrArray) own = g_ptr_array_new();

    for (unsigned i = profile->processes->len; i--;) {
        const struct about *about = &((struct process *)profile->processes->pdata[i])->about;
        if (!about->run || !*about->run)
            continue;
        char *identity = identity_in_run(about);
        int64_t latest = (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(seen, about->run));
        g_ptr_array_add(own, identity);
        // Files of one moment may be different parts of it.
        if (latest > profile->timestamp_us || g_hash_table_contains(seen, identity)) {
            g_ptr_array_remove_index(profile->processes, i);
            memset(profile->lost, 0, sizeof(profile->lost));
        }
    }
    pointers_each(char, identity, own)
        g_hash_table_add(seen, identity);
    if (run && !g_hash_table_contains(seen, run))
        g_hash_table_insert(seen, g_strdup(run), GSIZE_TO_POINTER(profile->timestamp_us));
}

static void add_readings(struct process *sum, const struct process *part, const Profile *profile)
{
    if (part->readings)
        array_each(struct rss_reading, reading, part->readings)
            process_add_reading(sum, *reading);
    else if (part->about.rss >= 0 && !part->about.ended)
        process_add_reading(sum, (struct rss_reading){profile->timestamp_us, part->about.rss});
}

static double mean_growth(const struct process *a, const struct process *b)
{
    double x = a->about.rss_growth, y = b->about.rss_growth;

    if (isnan(x) || isnan(y) || a->seconds + b->seconds <= 0)
        return isnan(y) ? x : y;
    return (x * a->seconds + y * b->seconds) / (a->seconds + b->seconds);
}

// Readies it for a later part of its life.
static void move_on(struct process *sum, const struct process *later, bool lists_idle_stacks)
{
    struct about about = later->about;
    // Its last calls can come a period after its last heap.
    bool is_final = sum->about.ended && !later->heap;

    about.id = sum->about.id;
    about.run = about.run == sum->about.run ? about.run : "";
    about.layers |= sum->about.layers;
    about.unmeasured |= sum->about.unmeasured;
    about.rss_growth = about.ended ? NAN : mean_growth(sum, later);
    sum->about = about;
    process_hold_names(sum);
    // Their figures differ from period to period.
    array_each(struct notice, notice, later->notices)
        notices_remove(sum->notices, notice->code);
    if (is_final)
        return;
    // Other tools do not say which process it was, and their profiles are summed whole.
    if (!about.imported)
        process_drop_levels(sum);
    // Or else a stack that makes no more calls would seem to have freed its blocks.
    if (!about.imported && !lists_idle_stacks)
        table_each(struct row, row, sum->stacks)
            g_clear_pointer(&row->holding, g_free);
    g_clear_pointer(&sum->holders, census_free);
}

static void merge_period(Profile *sum, const Profile *later, bool is_same_run)
{
    double since = (double)(later->timestamp_us - sum->timestamp_us) / G_USEC_PER_SEC;
    double overlap = is_same_run ? 0 : fmin(fmax(later->seconds - since, 0), sum->seconds);

    sum->seconds += later->seconds - overlap;
    sum->timestamp_us = later->timestamp_us;
    sum->budget_pct = fmax(sum->budget_pct, later->budget_pct);
    losses_add(sum->lost, later->lost);
    // These two hold only until there is something to show.
    if (is_same_run) {
        notices_remove(sum->notices, "no_match");
        notices_remove(sum->notices, "no_process");
    }
    notices_add_all(sum->notices, later->notices);
}

Merger *merger_new(Profile *sum, bool is_same_run)
{
    Merger *merger = g_new(Merger, 1);

    *merger = (Merger){sum, is_same_run,
                       .known = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr),
                       .ends = g_hash_table_new(nullptr, nullptr)};
    pointers_each(struct process, process, sum->processes) {
        g_hash_table_insert(merger->known, identity_of(&process->about, is_same_run), process);
        g_hash_table_insert(merger->ends, process, GSIZE_TO_POINTER(sum->timestamp_us));
        merger->last_id = MAX(merger->last_id, process->about.id);
        if (!process->readings)
            add_readings(process, process, sum);
    }
    return merger;
}

void merger_free(Merger *merger)
{
    g_hash_table_unref(merger->known);
    g_hash_table_unref(merger->ends);
    g_free(merger);
}

static void check_overlap(const Merger *merger, struct process *process, const struct process *part,
                          const Profile *later)
{
    int64_t end = (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(merger->ends, process));
    double since = (double)(later->timestamp_us - end) / G_USEC_PER_SEC;

    if (!merger->is_same_run && !part->about.imported && part->seconds - since > LEAST_OVERLAP_S)
        notices_add(process->notices, "overlap",
                    "two of the files watched it at the same time, so calls in that time count "
                    "twice; report each alone");
}

void merger_add(Merger *merger, const Profile *later)
{
    g_autoptr(GHashTable) taken = g_hash_table_new(nullptr, nullptr);
    Profile *sum = merger->sum;

    pointers_each(struct process, part, later->processes) {
        g_autofree char *identity = identity_of(&part->about, merger->is_same_run);
        struct process *process = g_hash_table_lookup(merger->known, identity);

        // A second of that name is the program that it went on to exec.
        if (process && !g_hash_table_contains(taken, process)) {
            check_overlap(merger, process, part, later);
            move_on(process, part, sum->measures.live);
        } else {
            process = process_new(&part->about);
            process->about.id = merger->is_same_run ? part->about.id : ++merger->last_id;
            g_ptr_array_add(sum->processes, process);
            g_hash_table_insert(merger->known, g_steal_pointer(&identity), process);
        }
        g_hash_table_add(taken, process);
        g_hash_table_insert(merger->ends, process, GSIZE_TO_POINTER(later->timestamp_us));
        process->seconds += part->seconds;
        process_add(process, part);
        add_readings(process, part, later);
        if (sum->measures.live)
            process_judge(process);
    }
    merge_period(sum, later, merger->is_same_run);
}

void censuses_keep_latest(GPtrArray *censuses)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);

    for (unsigned i = censuses->len; i--;)
        if (!g_hash_table_add(seen, identity_of(&((Census *)censuses->pdata[i])->about, false)))
            g_ptr_array_remove_index(censuses, i);
}
