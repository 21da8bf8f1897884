// Rankings and accounts as JSON.
#include "view/triage.h"

#include "base/scope.h"
#include "view/census.h"
#include "view/json.h"

#include <math.h>

static json_t *counted(int64_t value)
{
    return value == UNCOUNTED ? nullptr : json_integer(value);
}

static json_t *measured(double value)
{
    return isnan(value) ? nullptr : json_of_real(value);
}

static json_t *describe_standing(const struct standing *standing)
{
    json_t *object = json_pack("{ss?ss*sssIsI}", "container", standing->name, "runtime",
                               standing->runtime, "cgroup", standing->cgroup, "usage_bytes",
                               (json_int_t)standing->charge.of[CHARGE_USAGE], "working_set_bytes",
                               (json_int_t)charge_working_set(&standing->charge));

    json_put(object, "held_bytes", json_integer(charge_held(&standing->charge)));
    if (standing->limit) {
        json_put(object, "memory_limit_bytes", json_integer(standing->limit));
        json_put(object, "limit_cgroup", json_string(standing->limit_cgroup ?: standing->cgroup));
        json_put(object, "full_pct", json_of_real(standing_fill(standing) * 100));
    }
    if (!isnan(standing->growth))
        json_put(object, "growth_bytes_per_min", json_integer(llround(standing->growth)));
    json_put(object, "time_to_limit_s", measured(standing->seconds_to_limit));
    json_put(object, "pressure_pct", measured(standing->pressure_pct));
    json_put(object, "oom_kills", counted(standing->oom_kills));
    return object;
}

void view_ranking_json(FILE *out, const struct ranking *ranking, struct triage_view view)
{
    json_t *document = json_of_period(ranking->seconds, ranking->timestamp_us);
    json_t *list = json_array();

    for (unsigned i = 0; i < triage_shown(view.top, ranking->standings->len); i++)
        json_array_append_new(
            list, describe_standing(&g_array_index(ranking->standings, struct standing, i)));
    json_put(document, "cgroups", list);
    json_write_document(out, document);
}

static json_t *describe_kinds(const Account *account)
{
    const struct charge *charge = &account->standing.charge;
    json_t *kinds = json_object();

    for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
        if (!charge_has_kind(charge, kind))
            continue;
        json_t *object = json_pack(
            "{sIsIsIss*so*}", "bytes", (json_int_t)charge_of_kind(charge, kind), "bytes_growth",
            (json_int_t)account_growth(account, kind), "peak_bytes",
            (json_int_t)account->peaks[kind], "reclaimable", words_reclaimable(charge, kind),
            "reclaimable_bytes", counted(charge_reclaimable(charge, kind)));
        for (enum kernel_part part = 0; kind == KIND_KERNEL && part < PART_COUNT; part++) {
            g_autofree char *name = g_strconcat(part_names[part], "_bytes", nullptr);
            json_put(object, name, counted(charge_of_part(charge, part)));
        }
        json_put(kinds, kind_names[kind], object);
    }
    return kinds;
}

static json_t *describe_codes(const GArray *codes, const char *figure, unsigned top)
{
    json_t *list = codes ? json_array() : nullptr;

    for (unsigned i = 0; codes && i < triage_shown(top, codes->len); i++) {
        const struct code *code = &g_array_index(codes, struct code, i);
        enum loss cut = code->backtrace->cut;
        json_t *frames = json_array();
        json_t *object = json_pack("{sbss*so}", "complete", !cut, "cut",
                                   cut ? loss_name(cut) : nullptr, "frames", frames);
        for (unsigned depth = code->first; depth < code->backtrace->depth; depth++)
            json_array_append_new(frames, json_of_frame(code->backtrace->frames[depth]));
        json_put_amount(object, figure, code->bytes);
        json_array_append_new(list, object);
    }
    return list;
}

static json_t *describe_table(const Census *census, enum census_table table, unsigned top)
{
    uint64_t figures = FIGURE_BIT(OF_COUNT) | FIGURE_BIT(OF_BYTES) | FIGURE_BIT(OF_ENTRIES);
    json_t *list = json_array();

    for (unsigned i = 0; i < census_shown(census, table, top); i++)
        json_array_append_new(list, json_of_census_row(census->tables[table]->pdata[i], figures));
    return list;
}

static void put_census(json_t *object, const struct occupant *occupant, unsigned top)
{
    static const enum census_table tables[] = {TABLE_TOTALS, TABLE_TYPES, TABLE_HOLDERS};
    const Census *census = occupant->census;

    json_put(object, "census_age_s", json_of_real(occupant->census_age));
    json_put(object, "kept_bytes", counted(occupant_kept(occupant)));
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        if (census->tables[tables[i]])
            json_put(object, census_table_names[tables[i]], describe_table(census, tables[i], top));
}

static json_t *identify(const struct occupant *occupant)
{
    return json_pack("{sisissss*}", "pid", occupant->pid, "ns_pid", occupant->ns_pid, "comm",
                     occupant->comm, "command", occupant->command);
}

static json_t *describe_occupant(const struct occupant *occupant, unsigned top)
{
    json_t *object = identify(occupant);

    json_put(object, "killed", json_boolean(occupant->is_victim));
    json_put_amount(object, "anonymous_bytes", occupant->anonymous);
    json_put(object, "anonymous_rss_bytes", json_integer(occupant->anonymous_rss));
    json_put(object, "anonymous_rss_bytes_growth", json_integer(occupant->growth));
    json_put(object, "tmpfs_bytes", json_integer(occupant->tmpfs));
    json_put(object, "notices", json_of_notices(occupant->notices));
    if (occupant->touched)
        json_put(object, "first_touched_s", json_of_real(occupant->touched_seconds));
    json_put(object, "first_touched", describe_codes(occupant->touched, "bytes", top));
    if (occupant->live)
        json_put_amount(object, "live_bytes", occupant->live_bytes);
    json_put(object, "live", describe_codes(occupant->live, "live_bytes", top));
    if (occupant->census)
        put_census(object, occupant, top);
    return object;
}

static json_t *describe_actor(const struct actor *actor)
{
    return actor->pid ? json_pack("{sisssb}", "pid", actor->pid, "comm", actor->comm, "exited",
                                  actor->has_exited)
                      : nullptr;
}

static json_t *describe_spool(const struct spool *spool)
{
    json_t *object =
        json_pack("{sssbso*so*so*}", "path", spool->path, "deleted", spool->is_deleted, "files",
                  spool->count ? json_integer(spool->count) : nullptr, "writer",
                  describe_actor(&spool->writer), "holder", describe_actor(&spool->holder));
    json_put_amount(object, "bytes", spool->bytes);
    if (spool->is_unproven)
        json_put(object, "unproven", json_true());
    return object;
}

static json_t *describe_moment(const struct moment *moment)
{
    json_t *object = json_pack("{sosI}", "before_s", json_of_real(moment->age), "usage_bytes",
                               (json_int_t)moment->charge.of[CHARGE_USAGE]);

    for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
        g_autofree char *name = g_strconcat(kind_names[kind], "_bytes", nullptr);
        if (charge_has_kind(&moment->charge, kind))
            json_put(object, name, json_integer(charge_of_kind(&moment->charge, kind)));
    }
    return object;
}

static json_t *describe_cause(const Account *account)
{
    struct cause cause = account_cause(account);
    g_autofree char *message = words_cause(account);
    bool has_pid = cause.kind == KIND_ANONYMOUS && cause.occupant;

    return json_pack("{ssssso*ss}", "code", blame_names[cause.blame], "kind",
                     kind_names[cause.kind], "pid",
                     has_pid ? json_integer(cause.occupant->pid) : nullptr, "message", message);
}

void view_account_json(FILE *out, const Account *account, struct triage_view view)
{
    json_t *document = json_of_period(account->seconds, account->timestamp_us);
    json_t *victims = json_array(), *processes = json_array();
    json_t *files = json_array(), *history = json_array();

    array_each(struct occupant, occupant, account->occupants) {
        if (occupant->is_victim)
            json_array_append_new(victims, identify(occupant));
        if (occupant->is_victim || !view.top || json_array_size(processes) < view.top)
            json_array_append_new(processes, describe_occupant(occupant, view.top));
    }
    for (unsigned i = 0; i < triage_shown(view.top, account->spools->len); i++)
        json_array_append_new(files,
                              describe_spool(&g_array_index(account->spools, struct spool, i)));
    array_each(struct moment, moment, account->history)
        json_array_append_new(history, describe_moment(moment));

    json_put(document, "event", json_string(occasion_names[account->occasion]));
    json_object_update_new(document, describe_standing(&account->standing));
    json_put(document, "peak_bytes", json_integer(account->peak));
    json_object_update_new(document,
                           json_pack("{sosososososososo}", "cause", describe_cause(account),
                                     "victims", victims, "kinds", describe_kinds(account),
                                     "processes", processes, "tmpfs_files", files, "history",
                                     history, "lost", json_of_losses(account->lost, true),
                                     "notices", json_of_notices(account->notices)));
    json_write_document(out, document);
}
