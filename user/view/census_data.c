// Censuses as JSON and CSV.
#include "view/census.h"

#include "base/scope.h"
#include "view/csv.h"
#include "view/json.h"
#include "view/words.h"

#define METHOD "census"

static json_t *describe_row(const struct census_row *row)
{
    json_t *object = json_of_census_row(row, ALL_FIGURES);

    json_put(object, "value", json_string(row->value));
    return object;
}

static json_t *losses(int64_t torn, bool with_zeros)
{
    return json_pack("{so*}", "torn_reads", torn || with_zeros ? json_integer(torn) : nullptr);
}

static json_t *describe(const Census *census, unsigned top)
{
    json_t *object = json_of_process(&(struct process){.about = census->about}, GROUP_PROCESS);
    bool was_read = census->anonymous != UNMEASURED;

    json_object_update_new(
        object,
        json_pack("{sssososs*so*so*so*so*so*}", "method", METHOD, "notices",
                  json_of_notices(census->notices), "lost", losses(census->torn, false), "coverage",
                  census->coverage, "anonymous_bytes",
                  was_read ? json_integer(census->anonymous) : nullptr, "swapped_bytes",
                  was_read ? json_integer(census->swapped) : nullptr, "explained_pct",
                  was_read ? json_of_real(census_explained_pct(census)) : nullptr, "paused_s",
                  census->paused_seconds ? json_of_real(census->paused_seconds) : nullptr,
                  "growth_s",
                  census->growth_seconds ? json_of_real(census->growth_seconds) : nullptr));
    for (enum census_table table = 0; table < TABLE_COUNT; table++) {
        if (!census->tables[table])
            continue;
        json_t *rows = json_array();
        for (unsigned i = 0; i < census_shown(census, table, top); i++)
            json_array_append_new(rows, describe_row(census->tables[table]->pdata[i]));
        json_put(object, census_table_names[table], rows);
    }
    return object;
}

void view_census_json(FILE *out, const struct census_report *report)
{
    json_t *document = json_of_period(report->seconds, report->timestamp_us);
    json_t *processes = json_array();
    int64_t torn = 0;

    pointers_each(Census, census, report->censuses) {
        json_array_append_new(processes, describe(census, report->top));
        torn += census->torn;
    }
    json_object_update_new(document, json_pack("{sos[]so}", "lost", losses(torn, true), "notices",
                                               "processes", processes));
    json_write_document(out, document);
}

// `row` is null for a process that has none.
static void write_line(FILE *out, const char *start, const Census *census, const char *table,
                       const struct census_row *row)
{
    fputs(start, out);
    csv_put_number(out, true, census->about.pid);
    csv_put_text(out, census->about.comm);
    csv_put_text(out, census->about.container);
    fputs("," METHOD ",", out);
    if (census->torn)
        fprintf(out, "torn_reads=%.0f", (double)census->torn);
    fputc(',', out);
    array_each(struct notice, notice, census->notices)
        fprintf(out, "%s%s", (void *)notice == census->notices->data ? "" : " ", notice->code);
    csv_put_text(out, table);
    csv_put_text(out, row ? row->name : nullptr);
    csv_put_text(out, row ? row->kind : nullptr);
    csv_put_text(out, row ? row->type : nullptr);
    csv_put_text(out, row ? row->value : nullptr);
    for (enum census_figure figure = 0; figure < FIGURE_COUNT; figure++)
        csv_put_number(out, row && row->of[figure] != UNMEASURED,
                       row ? (double)row->of[figure] : 0);
    fputc('\n', out);
}

void view_census_csv(FILE *out, const struct census_report *report)
{
    g_autofree char *timestamp = words_timestamp(report->timestamp_us);
    g_autofree char *start = g_strdup_printf("%s,%.3f", timestamp, report->seconds);

    fputs("timestamp,duration_s,pid,comm,container,method,lost,notices,table,name,kind,type,value",
          out);
    for (enum census_figure figure = 0; figure < FIGURE_COUNT; figure++)
        csv_put_text(out, census_figure_names[figure]);
    fputc('\n', out);
    pointers_each(Census, census, report->censuses) {
        if (census->anonymous == UNMEASURED)
            write_line(out, start, census, nullptr, nullptr);
        for (enum census_table table = 0; table < TABLE_COUNT; table++)
            for (unsigned i = 0; i < census_shown(census, table, report->top); i++)
                write_line(out, start, census, census_table_names[table],
                           census->tables[table]->pdata[i]);
    }
}
