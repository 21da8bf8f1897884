// A profile as JSON.
#include "view/view.h"

#include "base/scope.h"
#include "profile/holders.h"
#include "profile/outlook.h"
#include "profile/trend.h"
#include "view/json.h"

#include <math.h>

static void put_tally(json_t *object, const struct tally *tally)
{
    json_put_amount(object, "calls", tally->calls);
    json_put_amount(object, "bytes", tally->bytes);
}

// A rate can be negative.
static void put_rate(json_t *object, const char *name, struct amount rate)
{
    json_put(object, name, json_of_whole(rate.value));
    if (rate.estimated)
        json_put_interval(object, name, rate.value - amount_margin(rate),
                          rate.value + amount_margin(rate));
}

static void put_level(json_t *object, const struct holding *holding)
{
    if (!holding)
        return;
    json_put_amount(object, "live_blocks", holding->blocks);
    json_put_amount(object, "live_bytes", holding->bytes);
}

static void put_holding(json_t *object, const struct holding *holding, const struct heap *heap)
{
    if (!holding || !heap)
        return;
    const struct verdict *verdict = &holding->verdict;

    put_level(object, holding);
    json_put_amount(object, "peak_bytes", holding->peak_bytes);
    if (!verdict->trend)
        return;
    json_put(object, "trend", json_string(trend_name(verdict->trend)));
    if (holding_grows(holding))
        put_rate(object, "growth_bytes_per_min", verdict->rate);
    if (verdict->has_surviving) {
        struct amount percent = amount_scaled(verdict->surviving, 100);
        json_put(object, "surviving_pct", json_of_whole(percent.value));
        if (percent.estimated)
            json_put_interval(object, "surviving_pct", amount_low(percent),
                              fmin(amount_high(percent), 100));
    }
    if (heap->has_temporaries)
        json_put_amount(object, "temporary_calls", holding->temporary_calls);
}

// Another tool's profile lacks some of what ours have.
static json_t *only_measured(json_t *object, const struct process *process)
{
    for (enum weight weight = 0; weight < WEIGHT_COUNT; weight++) {
        if (!(process->about.unmeasured & WEIGHT_BIT(weight)))
            continue;
        g_autofree char *interval = g_strconcat(weight_fields[weight], "_interval", nullptr);
        json_object_del(object, weight_fields[weight]);
        json_object_del(object, interval);
    }
    return object;
}

static json_t *sizes(const struct process *process, bool by_class)
{
    g_autoptr(GPtrArray) rows = process_sizes(process);
    json_t *list = json_array();

    pointers_each(struct row, row, rows) {
        json_t *object = json_pack("{sssIsI}", "layer", layer_name(row->layer), "min",
                                   (json_int_t)row->key, "max", (json_int_t)row->max);
        put_tally(object, &row->tally);
        put_level(object, row->holding);
        if (by_class && layer_has_classes(row->layer)) {
            json_put_amount(object, "usable_bytes", row->tally.usable);
            json_put_amount(object, "wasted_bytes", tally_waste(&row->tally));
        }
        json_array_append_new(list, only_measured(object, process));
    }
    return list;
}

static void write_stacks(FILE *out, const struct process *process, const struct view *view,
                         GHashTable *encoded)
{
    g_autoptr(GPtrArray) rows = process_stacks(process, view->sort);

    fputs(",\"stacks\":[", out);
    for (unsigned i = 0; i < view_stack_count(view, rows->len); i++) {
        const struct row *row = rows->pdata[i];
        json_t *object = json_pack("{ss}", "layer", layer_name(row->layer));

        put_tally(object, &row->tally);
        put_holding(object, row->holding, process->heap);
        fputs(i ? "," : "", out);
        json_open_object(out, only_measured(object, process));
        json_write_frames(out, row->backtrace, encoded);
        fputc('}', out);
    }
    fputc(']', out);
}

static void write_locations(FILE *out, const struct process *process, const struct view *view)
{
    g_autoptr(GPtrArray) locations =
        process_locations(process, view->by, view->cumulative, view->sort);

    fputs(",\"locations\":[", out);
    for (unsigned i = 0; i < view_stack_count(view, locations->len); i++) {
        const struct location *location = locations->pdata[i];
        json_t *object = json_of_location(location);

        put_tally(object, &location->tally);
        put_holding(object, location->holding, process->heap);
        fputs(i ? "," : "", out);
        json_open_object(out, only_measured(object, process));
        fputc('}', out);
    }
    fputc(']', out);
}

static json_t *lifetimes(const struct heap *heap)
{
    json_t *list = json_array();

    for (int row = 0; row < LIFETIME_ROWS; row++) {
        if (!heap->lifetimes[row].value)
            continue;
        json_t *object = json_pack("{sIsI}", "min_ns", row ? (json_int_t)1 << row : 0, "max_ns",
                                   ((json_int_t)2 << row) - 1);
        json_put_amount(object, "blocks", heap->lifetimes[row]);
        json_array_append_new(list, object);
    }
    return list;
}

static void put_holders(json_t *object, const Census *holders)
{
    json_t *list = json_array();

    pointers_each(struct census_row, row, holders->tables[TABLE_HOLDERS])
        json_array_append_new(list, json_of_census_row(row, ALL_FIGURES));
    json_put(object, "holders", list);
    json_put(object, "growth_s", json_of_real(holders->growth_seconds));
}

static void put_outlook(json_t *object, const struct process *process, const Profile *profile)
{
    const struct heap *heap = process->heap;
    struct residence residence;
    struct growth growth;

    if (process->holders)
        put_holders(object, process->holders);
    if (!heap)
        return;
    json_put(object, "followed_s", json_of_real(heap->seconds));
    json_put(object, "judged_by", json_string(heap->has_history ? "history" : "ages"));
    if (process->members) {
        json_put(object, "followed_processes", json_integer(heap->followed));
        json_put(object, "growing_processes", json_integer(heap->growing));
    }
    if (process_residence(process, profile, &residence)) {
        json_put(object, "anonymous_rss_bytes", json_of_whole(residence.rss));
        json_put(object, "file_rss_bytes", json_of_whole(residence.file_rss));
        json_put(object, "least_untouched_bytes", json_of_whole(residence.untouched));
        json_put(object, "most_kept_bytes", json_of_whole(residence.kept));
    }
    if (process_growth(process, profile, &growth)) {
        json_t *parts = json_object();
        put_rate(parts, "anonymous_rss", growth.rss);
        put_rate(parts, "growing_stacks", growth.growing);
        put_rate(parts, "other_stacks", growth.others);
        put_rate(parts, "unexplained", growth.unexplained);
        json_put(object, "balance_bytes_per_min", parts);
    }
    if (!profile->measures.filtered)
        json_put(object, "lifetimes", lifetimes(heap));
}

static json_t *describe(const struct process *process, const Profile *profile)
{
    json_t *object = json_of_process(process, profile->group);

    json_put(object, "method", json_string(process_method(process)));
    json_put(object, "overhead_pct", json_of_real(process_overhead_pct(process)));
    json_put(object, "notices", json_of_notices(process->notices));
    json_put(object, "lost", json_of_losses(process->lost, false));
    if (process_is_measured(process)) {
        put_tally(object, &process->total);
        put_holding(object, process->heap ? &process->heap->total : nullptr, process->heap);
        json_put_amount(object, "oversize_calls", process->oversize_calls);
        if (profile->measures.filtered) {
            json_put_amount(object, "left_out_calls", process->left_out.calls);
            json_put_amount(object, "left_out_bytes", process->left_out.bytes);
        } else {
            json_put(object, "sizes", sizes(process, profile->measures.by_class));
        }
    }
    if (process->about.seconds_to_limit.value)
        json_put_amount(object, "time_to_limit_s", process->about.seconds_to_limit);
    if (profile->measures.live)
        put_outlook(object, process, profile);
    if (process->about.imported) {
        json_object_del(object, "exited");
        json_object_del(object, "overhead_pct");
        json_object_del(object, "oversize_calls");
    }
    return only_measured(object, process);
}

// Written piece by piece: as one tree, a million stacks would take gigabytes.
void view_json(FILE *out, const Profile *profile, const struct view *view)
{
    g_autoptr(GHashTable) encoded = g_hash_table_new_full(nullptr, nullptr, nullptr, free);
    struct amount lost[LOSS_COUNT];
    json_t *head = json_of_period(profile->seconds, profile->timestamp_us);

    profile_losses(profile, lost);
    if (profile->budget_pct)
        json_put(head, "budget_pct", json_of_real(profile->budget_pct));
    if (profile->group != GROUP_PROCESS)
        json_put(head, "group", json_string(group_names[profile->group]));
    if (profile->measures.older_ns)
        json_put(head, "older_s", json_of_real((double)profile->measures.older_ns / 1e9));
    if (view->by != BY_STACK) {
        json_put(head, "by", json_string(by_names[view->by]));
        json_put(head, "cumulative", json_boolean(view->cumulative));
    }
    json_put(head, "lost", json_of_losses(lost, true));
    json_put(head, "notices", json_of_notices(profile->notices));
    json_open_object(out, head);
    fputs(",\"processes\":[", out);
    for (unsigned i = 0; i < view_process_count(view, profile); i++) {
        const struct process *process = profile->processes->pdata[i];
        fputs(i ? "," : "", out);
        json_open_object(out, describe(process, profile));
        if (view->subject == SUBJECT_STACKS && process_is_measured(process)) {
            if (view->by == BY_STACK)
                write_stacks(out, process, view, encoded);
            else
                write_locations(out, process, view);
        }
        fputc('}', out);
    }
    fputs("]}\n", out);
}
