// Changes as JSON and CSV.
#include "view/changes.h"

#include "base/scope.h"
#include "view/csv.h"
#include "view/frames.h"
#include "view/json.h"
#include "view/words.h"

#include <inttypes.h>
#include <math.h>

// Types keep the names that a census gives their figures.
static const char *field_of(enum weight weight, const struct view *view)
{
    if (view->subject != SUBJECT_TYPES)
        return weight_fields[weight];
    return weight == WEIGHT_BLOCKS ? "count" : weight == WEIGHT_LIVE ? "bytes" : nullptr;
}

static json_t *with_figures(json_t *object, const struct change *change, const struct pair *pair,
                            const struct view *view)
{
    for (enum weight weight = 0; weight < WEIGHT_COUNT; weight++) {
        if (!(pair->weights & WEIGHT_BIT(weight)))
            continue;
        struct difference difference = change_difference(change, weight);
        const char *field = field_of(weight, view);
        g_autofree char *of_base = g_strconcat(field, "_base", nullptr);
        g_autofree char *of_change = g_strconcat(field, "_change", nullptr);

        json_put_amount(object, field, change->now[weight]);
        json_put_amount(object, of_base, change->base[weight]);
        json_put(object, of_change, json_of_whole(difference.value));
        if (difference.estimated)
            json_put_interval(object, of_change, difference.low, difference.high);
    }
    return object;
}

static json_t *names_of(const struct change *change, const struct view *view)
{
    const struct row *row = change->row;

    if (!row)
        return json_of_location(&change->location);
    if (view->subject == SUBJECT_TYPES)
        return json_pack("{ss}", "name", row->backtrace->frames[0]->function);
    json_t *layers = json_of_layers(change->location.layers);
    return row->backtrace ? json_pack("{so}", "layers", layers)
                          : json_pack("{sosIsI}", "layers", layers, "min", (json_int_t)row->key,
                                      "max", (json_int_t)row->max);
}

static void write_changes(FILE *out, const struct pair *pair, const struct view *view,
                          GHashTable *encoded)
{
    g_autoptr(GArray) changes = changes_of(pair, view);
    bool is_sizes = view->subject == SUBJECT_SIZES;

    fprintf(out, ",\"%s\":[",
            is_sizes                         ? "sizes"
            : view->subject == SUBJECT_TYPES ? "types"
            : view->by == BY_STACK           ? "stacks"
                                             : "locations");
    for (unsigned i = 0; i < (is_sizes ? changes->len : view_stack_count(view, changes->len));
         i++) {
        const struct change *change = &g_array_index(changes, struct change, i);
        fputs(i ? "," : "", out);
        json_open_object(out, with_figures(names_of(change, view), change, pair, view));
        if (view->subject == SUBJECT_STACKS && change->row)
            json_write_frames(out, change->row->backtrace, encoded);
        fputc('}', out);
    }
    fputc(']', out);
}

static json_t *describe_period(const Profile *profile)
{
    json_t *object = json_of_period(profile->seconds, profile->timestamp_us);
    struct amount lost[LOSS_COUNT];

    profile_losses(profile, lost);
    json_object_update_new(object, json_pack("{soso}", "lost", json_of_losses(lost, true),
                                             "notices", json_of_notices(profile->notices)));
    return object;
}

static json_t *describe_side(const struct process *process, enum group group)
{
    json_t *object = json_of_process(process, group);

    json_object_update_new(object, json_pack("{soso}", "lost", json_of_losses(process->lost, false),
                                             "notices", json_of_notices(process->notices)));
    return object;
}

static json_t *describe_pair(const struct pair *pair, enum group group, const struct view *view)
{
    json_t *object = describe_side(pair_process(pair), group);
    const char *only_in = !pair->base ? "new" : !pair->now ? "base" : nullptr;

    json_object_update_new(object, json_pack("{ss*so*}", "only_in", only_in, "base",
                                             only_in ? nullptr : describe_side(pair->base, group)));
    return with_figures(object, &pair->total, pair, view);
}

void view_changes_json(FILE *out, const Profile *profile, const struct view *view)
{
    g_autoptr(GHashTable) encoded = g_hash_table_new_full(nullptr, nullptr, nullptr, free);
    g_autoptr(GArray) pairs = profile_pairs(profile, view->base, view->weight);
    bool has_sizes = view->subject != SUBJECT_TYPES && !profile->measures.filtered &&
                     !view->base->measures.filtered &&
                     profile->measures.by_class == view->base->measures.by_class;
    struct view of_sizes = {SUBJECT_SIZES, .weight = view->weight};
    json_t *head = describe_period(profile);

    json_object_update_new(head, json_pack("{sossss}", "base", describe_period(view->base),
                                           "weight", weight_names[view->weight], "group",
                                           group_names[profile->group]));
    if (view->by != BY_STACK)
        json_object_update_new(
            head, json_pack("{sssb}", "by", by_names[view->by], "cumulative", view->cumulative));
    json_open_object(out, head);
    fputs(",\"processes\":[", out);
    for (unsigned i = 0; i < changes_pair_count(view, pairs); i++) {
        const struct pair *pair = &g_array_index(pairs, struct pair, i);
        fputs(i ? "," : "", out);
        json_open_object(out, describe_pair(pair, profile->group, view));
        if (pair->weights && has_sizes)
            write_changes(out, pair, &of_sizes, encoded);
        if (pair->weights && view->subject >= SUBJECT_STACKS)
            write_changes(out, pair, view, encoded);
        fputc('}', out);
    }
    fputs("]}\n", out);
}

static char *name_in_csv(const struct change *change, GHashTable *known)
{
    const struct row *row = change->row;

    if (!row)
        return location_in_full(&change->location);
    return row->backtrace ? frames_joined(row->backtrace, known)
                          : g_strdup_printf("%" PRIu64 "..%" PRIu64, row->key, row->max);
}

static void end_line(FILE *out, const struct change *change, const struct pair *pair,
                     const struct view *view)
{
    for (enum weight weight = 0; weight < WEIGHT_COUNT; weight++) {
        if (!field_of(weight, view))
            continue;
        struct difference difference = change_difference(change, weight);
        bool is_known = pair->weights & WEIGHT_BIT(weight);

        csv_put_number(out, is_known, change->now[weight].value);
        csv_put_number(out, is_known, change->base[weight].value);
        csv_put_number(out, is_known, round(difference.value));
        csv_put_number(out, is_known && difference.estimated, floor(difference.low));
        csv_put_number(out, is_known && difference.estimated, ceil(difference.high));
    }
    fputc('\n', out);
}

static void write_lines(FILE *out, const Profile *profile, const struct pair *pair,
                        const struct view *view)
{
    const struct about *about = &pair_process(pair)->about;
    g_autoptr(GHashTable) known = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
    g_autoptr(GArray) changes = changes_of(pair, view);
    g_autofree char *timestamp = words_timestamp(profile->timestamp_us),
                    *then = words_timestamp(view->base->timestamp_us);
    g_autofree char *caveats = pair->now ? csv_caveats(profile, pair->now) : g_strdup(",,");
    g_autofree char *old_caveats =
        pair->base ? csv_caveats(view->base, pair->base) : g_strdup(",,");
    bool is_total = view->subject == SUBJECT_PROCESSES;

    if (is_total)
        g_array_append_val(changes, pair->total);
    for (unsigned i = 0; i < changes->len; i++) {
        if (view->subject >= SUBJECT_STACKS && i == view_stack_count(view, changes->len))
            break;
        const struct change *change = &g_array_index(changes, struct change, i);
        g_autofree char *name = is_total ? nullptr : name_in_csv(change, known);

        fprintf(out, "%s,%s", timestamp, then);
        csv_put_number(out, profile->group == GROUP_PROCESS && about->pid, about->pid);
        csv_put_text(out, profile->group == GROUP_CONTAINER ? nullptr : about->comm);
        csv_put_text(out, about->container);
        fprintf(out, "%s%s", caveats, old_caveats);
        csv_put_layers(out, view->subject == SUBJECT_TYPES ? 0 : change->location.layers);
        csv_put_text(out, name);
        end_line(out, change, pair, view);
    }
}

void view_changes_csv(FILE *out, const Profile *profile, const struct view *view)
{
    static const char *const endings[] = {"", "_base", "_change", "_change_low", "_change_high"};
    g_autoptr(GArray) pairs = profile_pairs(profile, view->base, view->weight);

    fputs("timestamp,timestamp_base,pid,comm,container,lost,notices,lost_base,notices_base,layers,"
          "name",
          out);
    for (enum weight weight = 0; weight < WEIGHT_COUNT; weight++)
        for (size_t i = 0; field_of(weight, view) && i < G_N_ELEMENTS(endings); i++)
            fprintf(out, ",%s%s", field_of(weight, view), endings[i]);
    fputc('\n', out);
    for (unsigned i = 0; i < changes_pair_count(view, pairs); i++)
        write_lines(out, profile, &g_array_index(pairs, struct pair, i), view);
}
