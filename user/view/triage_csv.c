// Rankings and accounts as CSV.
#include "view/triage.h"

#include "base/scope.h"
#include "view/census.h"
#include "view/csv.h"
#include "view/frames.h"
#include "view/words.h"

#include <math.h>
#include <string.h>

static void put_real(FILE *out, double value)
{
    fputc(',', out);
    if (!isnan(value))
        fprintf(out, "%.3f", value);
}

static void start_line(FILE *out, int64_t timestamp_us, double seconds,
                       const struct standing *standing)
{
    g_autofree char *timestamp = words_timestamp(timestamp_us);

    fputs(timestamp, out);
    put_real(out, seconds);
    csv_put_text(out, standing->name);
    csv_put_text(out, standing->cgroup);
    csv_put_number(out, true, (double)standing->charge.of[CHARGE_USAGE]);
    csv_put_number(out, standing->limit, (double)standing->limit);
}

#define START_COLUMNS "timestamp,duration_s,container,cgroup,usage_bytes,memory_limit_bytes"

void view_ranking_csv(FILE *out, const struct ranking *ranking, struct triage_view view)
{
    fputs(START_COLUMNS ",limit_cgroup,runtime,working_set_bytes,held_bytes,full_pct,"
                        "growth_bytes_per_min,time_to_limit_s,pressure_pct,oom_kills\n",
          out);
    for (unsigned i = 0; i < triage_shown(view.top, ranking->standings->len); i++) {
        const struct standing *standing = &g_array_index(ranking->standings, struct standing, i);
        start_line(out, ranking->timestamp_us, ranking->seconds, standing);
        csv_put_text(out, standing->limit ? standing->limit_cgroup ?: standing->cgroup : nullptr);
        csv_put_text(out, standing->runtime);
        csv_put_number(out, true, (double)charge_working_set(&standing->charge));
        csv_put_number(out, true, (double)charge_held(&standing->charge));
        put_real(out, standing->limit ? standing_fill(standing) * 100 : NAN);
        csv_put_number(out, !isnan(standing->growth), standing->growth);
        put_real(out, standing->seconds_to_limit);
        put_real(out, standing->pressure_pct);
        csv_put_number(out, standing->oom_kills != UNCOUNTED, (double)standing->oom_kills);
        fputc('\n', out);
    }
}

struct line {
    const char *table, *name;
    int pid;                    // or 0
    const struct amount *bytes; // or null
    const char *detail;
};

#define EXACT(bytes) (&(struct amount){.value = (double)(bytes)})

static void put_line(FILE *out, const Account *account, struct line line)
{
    start_line(out, account->timestamp_us, account->seconds, &account->standing);
    csv_put_text(out, occasion_names[account->occasion]);
    csv_put_text(out, line.table);
    csv_put_text(out, line.name);
    csv_put_number(out, line.pid, line.pid);
    csv_put_amount(out, line.bytes);
    csv_put_text(out, line.detail);
    fputc('\n', out);
}

static void put_codes(FILE *out, const Account *account, struct line line, const GArray *codes,
                      unsigned top)
{
    g_autoptr(GHashTable) known = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);

    for (unsigned i = 0; codes && i < triage_shown(top, codes->len); i++) {
        const struct code *code = &g_array_index(codes, struct code, i);
        g_autofree char *frames = frames_joined(code->backtrace, known);
        line.name = frames;
        for (unsigned skipped = 0; skipped < code->first; skipped++)
            line.name = strchr(line.name, ';') + 1;
        line.bytes = &code->bytes;
        put_line(out, account, line);
    }
}

static void put_occupant(FILE *out, const Account *account, const struct occupant *occupant,
                         unsigned top)
{
    static const enum census_table tables[] = {TABLE_TOTALS, TABLE_TYPES, TABLE_HOLDERS};
    int pid = occupant->pid;

    if (occupant->is_victim)
        put_line(out, account,
                 (struct line){"victims", occupant->comm, pid, nullptr, occupant->command});
    put_line(out, account,
             (struct line){"processes", occupant->comm, pid, &occupant->anonymous, nullptr});
    put_codes(out, account, (struct line){"first_touched", .pid = pid}, occupant->touched, top);
    put_codes(out, account, (struct line){"live", .pid = pid}, occupant->live, top);
    for (size_t t = 0; occupant->census && t < G_N_ELEMENTS(tables); t++) {
        for (unsigned i = 0; i < census_shown(occupant->census, tables[t], top); i++) {
            const struct census_row *row = occupant->census->tables[tables[t]]->pdata[i];
            put_line(out, account,
                     (struct line){census_table_names[tables[t]], row->name, pid,
                                   EXACT(row->of[OF_BYTES]), row->type});
        }
    }
    array_each(struct notice, notice, occupant->notices)
        put_line(out, account,
                 (struct line){"notices", notice->code, pid, nullptr, notice->message});
}

void view_account_csv(FILE *out, const Account *account, struct triage_view view)
{
    const struct charge *charge = &account->standing.charge;
    g_autofree char *cause = words_cause(account);
    unsigned count = 0;

    if (view.is_first)
        fputs(START_COLUMNS ",event,table,name,pid,bytes,bytes_low,bytes_high,detail\n", out);
    for (enum kind kind = 0; kind < KIND_COUNT; kind++)
        if (charge_has_kind(charge, kind))
            put_line(out, account,
                     (struct line){"kinds", kind_names[kind], 0,
                                   EXACT(charge_of_kind(charge, kind)),
                                   words_reclaimable(charge, kind)});
    array_each(struct occupant, occupant, account->occupants)
        if (!view.top || count++ < view.top || occupant->is_victim)
            put_occupant(out, account, occupant, view.top);
    for (unsigned i = 0; i < triage_shown(view.top, account->spools->len); i++) {
        const struct spool *spool = &g_array_index(account->spools, struct spool, i);
        g_autofree char *words = words_spool(spool);
        put_line(out, account,
                 (struct line){"tmpfs_files", spool->path, spool->writer.pid ?: spool->holder.pid,
                               &spool->bytes, words});
    }
    array_each(struct moment, moment, account->history) {
        g_autofree char *age = g_strdup_printf("%.3f", moment->age);
        put_line(out, account,
                 (struct line){"history", age, 0, EXACT(moment->charge.of[CHARGE_USAGE]), nullptr});
    }
    array_each(struct notice, notice, account->notices)
        put_line(out, account, (struct line){"notices", notice->code, .detail = notice->message});
    put_line(out, account,
             (struct line){"cause", blame_names[account_cause(account).blame], .detail = cause});
}
