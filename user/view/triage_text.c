// Rankings and accounts as text.
#include "view/triage.h"

#include "base/scope.h"
#include "base/text.h"
#include "view/census.h"
#include "view/lines.h"
#include "view/words.h"

#include <inttypes.h>
#include <math.h>

#define WIDTH 100
#define WIDEST_NAME 60
#define USUAL_ROWS 10
#define USUAL_DETAILS 3 // processes with details, and rows of each sort for them
#define HISTORY_ROWS 8
#define YOUNGEST_ROW 0.01 // seconds
#define BYTES(bytes) format_bytes((double)(bytes)).text

static struct figure figure_if(bool is_known, const char *format, double value)
{
    struct figure figure = {"-"};
    if (is_known)
        g_snprintf(figure.text, sizeof(figure.text), format, value);
    return figure;
}

static const char *name_of(const struct standing *standing)
{
    return standing->name ?: standing->cgroup;
}

static void add_standing(GPtrArray *lines, const struct standing *standing, int width)
{
    g_autofree char *name = text_fit(name_of(standing), MAX(width, text_width(name_of(standing))));
    g_autofree char *limit = g_strconcat(standing->limit ? BYTES(standing->limit) : "-",
                                         standing->limit_cgroup ? "*" : " ", nullptr);

    lines_add(lines, "%s %6s %8s %7s%5s %10s %9s %8s %5s", name,
              BYTES(standing->charge.of[CHARGE_USAGE]),
              BYTES(charge_working_set(&standing->charge)), limit,
              figure_if(standing->limit, "%.0f%%", standing_fill(standing) * 100).text,
              isnan(standing->growth) ? "-" : words_change(standing->growth).text,
              isnan(standing->seconds_to_limit) ? "-" : words_time(standing->seconds_to_limit).text,
              figure_if(!isnan(standing->pressure_pct), "%.1f%%", standing->pressure_pct).text,
              figure_if(standing->oom_kills >= 0, "%.0f", (double)standing->oom_kills).text);
}

void view_ranking_text(FILE *out, const struct ranking *ranking, struct triage_view view)
{
    static const char heading[] = "CONTAINER / SERVICE";
    g_autoptr(GPtrArray) lines = lines_new();
    const struct standing *all = (void *)ranking->standings->data;
    unsigned shown = triage_shown(view.top, ranking->standings->len);
    int width = text_width(heading);
    bool has_shared = false;

    for (unsigned i = 0; i < shown; i++) {
        width = MAX(width, MIN(text_width(name_of(&all[i])), WIDEST_NAME));
        has_shared |= all[i].limit_cgroup != nullptr;
    }
    lines_add(lines, "%-*s %6s %8s %6s %5s %10s %9s %8s %5s", width, heading, "USAGE", "WORK.SET",
              "LIMIT", "FULL", "GROWTH/min", "TIME LEFT", "PRESSURE", "KILLS");
    for (unsigned i = 0; i < shown; i++)
        add_standing(lines, &all[i], width);
    if (has_shared)
        lines_add(lines, "* set on an ancestor; FULL and TIME LEFT are for all that share it.");
    if (shown)
        lines_add(lines,
                  "FULL leaves out the page cache. Growth is over %s; -d watches for longer.",
                  words_time(ranking->seconds).text);
    else
        lines_add(lines, "There is no container, no service and no cgroup with a memory limit.");
    lines_print(out, lines);
}

static void add_heading(GPtrArray *lines, const Account *account)
{
    const struct standing *standing = &account->standing;
    g_autofree char *clock = words_local_time(account->timestamp_us, "%F %T");
    g_autoptr(GString) line = g_string_new(nullptr);

    if (account->occasion == OCCASION_KILL)
        g_string_append(line, "OOM kill in ");
    else if (account->occasion == OCCASION_THRESHOLD)
        g_string_append(line, "Threshold crossed in ");
    g_string_append_printf(line, "%s at %s, ", name_of(standing), clock);
    g_string_append_printf(line, standing->limit ? "limit %s" : "no limit%.0s",
                           BYTES(standing->limit));
    if (standing->limit_cgroup)
        g_string_append_printf(line, " on %s", standing->limit_cgroup);
    lines_add(lines, "%s", line->str);
    array_each(struct occupant, victim, account->occupants)
        if (victim->is_victim)
            lines_add(lines, "  killed: %s (pid %d, %d in its own namespace)",
                      victim->command ?: victim->comm, victim->pid, victim->ns_pid);

    g_string_printf(line, "  usage %s, working set %s, peak %s",
                    BYTES(standing->charge.of[CHARGE_USAGE]),
                    BYTES(charge_working_set(&standing->charge)), BYTES(account->peak));
    if (standing->limit)
        g_string_append_printf(line, ", %.0f%% full", standing_fill(standing) * 100);
    if (!isnan(standing->seconds_to_limit) && account->occasion != OCCASION_KILL)
        g_string_append_printf(line, ", %s left", words_time(standing->seconds_to_limit).text);
    if (!isnan(standing->pressure_pct))
        g_string_append_printf(line, ", pressure %.1f%%", standing->pressure_pct);
    if (standing->oom_kills > 0)
        g_string_append_printf(line, ", OOM kills %" PRId64, standing->oom_kills);
    lines_add(lines, "%s", line->str);
}

static char *label_of(const char *name)
{
    return g_strdelimit(g_strdup(name), "_", ' ');
}

static char *describe_kind(const Account *account, enum kind kind)
{
    const struct charge *charge = &account->standing.charge;
    int64_t bytes = charge_of_kind(charge, kind);
    GString *text = g_string_new(kind == KIND_SWAP ? "not in the usage" : "");

    for (enum kernel_part part = 0; kind == KIND_KERNEL && part < PART_COUNT; part++) {
        g_autofree char *label = label_of(part_names[part]);
        if (charge_of_part(charge, part) * 20 > bytes)
            g_string_append_printf(text, "%s%s %s", text->len ? ", " : "", label,
                                   BYTES(charge_of_part(charge, part)));
    }
    if (kind < KIND_KERNEL && account->peaks[kind] > bytes + bytes / 4 + 4 * CHARGE_NOISE)
        g_string_append_printf(text, "peak %s%s", BYTES(account->peaks[kind]),
                               kind == KIND_PAGE_CACHE ? ", evicted" : "");
    return g_string_free(text, false);
}

static void add_kinds(GPtrArray *lines, const Account *account)
{
    const struct charge *charge = &account->standing.charge;
    g_autofree char *change = g_strconcat(
        "IN ", words_time(g_array_index(account->history, struct moment, 0).age).text, nullptr);

    lines_add(lines, "\n  %-12s %7s %9s  RECLAIMABLE", "KIND",
              account->occasion == OCCASION_KILL ? "AT KILL" : "NOW", change);
    for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
        if (!charge_has_kind(charge, kind))
            continue;
        g_autofree char *label = label_of(kind_names[kind]), *more = describe_kind(account, kind);
        lines_add(lines, "  %-12s %7s %9s  %-11s  %s", label, BYTES(charge_of_kind(charge, kind)),
                  words_change((double)account_growth(account, kind)).text,
                  words_reclaimable(charge, kind) ?: "", more);
    }
}

static void add_codes(GPtrArray *lines, const char *label, const GArray *codes, unsigned most)
{
    const struct code *all = codes ? (void *)codes->data : nullptr;

    for (unsigned i = 0; all && i < MIN(codes->len, most); i++) {
        if (all[i].bytes.value * 100 < all->bytes.value)
            break;
        g_autofree char *figures =
            g_strdup_printf("      %-14s %6s  ", i ? "" : label, words_bytes(all[i].bytes).text);
        lines_stack(lines, figures, all[i].backtrace, all[i].first, WIDTH - text_width(figures), 2);
    }
}

static void add_census(GPtrArray *lines, const struct occupant *occupant, unsigned most)
{
    const Census *census = occupant->census;

    for (unsigned i = 0; i < census_shown(census, TABLE_TYPES, most); i++) {
        const struct census_row *row = census->tables[TABLE_TYPES]->pdata[i];
        lines_add(lines, "      %-14s %6s  %s x %s", i ? "" : "types", BYTES(row->of[OF_BYTES]),
                  format_count((double)row->of[OF_COUNT]).text, row->name);
    }
    for (unsigned i = 0; i < census_shown(census, TABLE_HOLDERS, most); i++) {
        const struct census_row *row = census->tables[TABLE_HOLDERS]->pdata[i];
        g_autofree char *name = words_holder(census, row);
        lines_add(lines, "      %-14s %6s  %s", i ? "" : "holders", BYTES(row->of[OF_BYTES]), name);
    }
    if (occupant_kept(occupant) != UNCOUNTED)
        lines_add(lines, "      %-14s %6s", "freed but kept", BYTES(occupant_kept(occupant)));
    if (occupant->census_age && census->tables[TABLE_HEAPS])
        lines_add(lines, "      (its heap was read %s earlier, at %s)",
                  words_time(occupant->census_age).text, BYTES(census->anonymous));
}

static void add_occupants(GPtrArray *lines, const Account *account, unsigned top)
{
    unsigned count = 0, hidden = 0, details = top ?: USUAL_DETAILS;
    double hidden_bytes = 0;

    if (account->occupants->len)
        lines_add(lines, "\n  %7s %-16s %9s %7s %8s %7s", "PID", "PROCESS", "ANONYMOUS", "OF RSS",
                  "GROWTH", "TMPFS");
    array_each(struct occupant, occupant, account->occupants) {
        if (count++ >= (top ?: USUAL_ROWS) && !occupant->is_victim) {
            hidden++;
            hidden_bytes += occupant->anonymous.value;
            continue;
        }
        g_autofree char *comm = text_fit(occupant->comm, 16);
        lines_add(lines, "  %7d %s %9s %7s %8s %7s%s", occupant->pid, comm,
                  words_bytes(occupant->anonymous).text, BYTES(occupant->anonymous_rss),
                  words_change((double)occupant->growth).text, BYTES(occupant->tmpfs),
                  occupant->is_victim ? "  killed" : "");
        if (count > details && !occupant->is_victim)
            continue;
        add_codes(lines, "first touched", occupant->touched, details);
        add_codes(lines, "live heap", occupant->live, details);
        if (occupant->census)
            add_census(lines, occupant, details);
        lines_notices(lines, occupant->notices, "      ! ", WIDTH);
    }
    if (hidden)
        lines_add(lines, "  %7s %-16s %9s  in %u processes", "", "others", BYTES(hidden_bytes),
                  hidden);
}

static void add_spools(GPtrArray *lines, const GArray *spools, unsigned top)
{
    for (unsigned i = 0; i < triage_shown(top ?: USUAL_ROWS, spools->len); i++) {
        const struct spool *spool = &g_array_index(spools, struct spool, i);
        g_autofree char *words = words_spool(spool);
        if (!i)
            lines_add(lines, "\n  %7s FILE", "TMPFS");
        lines_add(lines, "  %7s %s", words_bytes(spool->bytes).text, words);
    }
}

// Each row is at most half as old as the one before, since the end matters most.
static void add_history(GPtrArray *lines, const GArray *history)
{
    double age = INFINITY;
    int rows = 0;

    lines_add(lines, "\n  %7s %7s %9s %7s %10s %7s", "BEFORE", "USAGE", "ANONYMOUS", "TMPFS",
              "PAGE CACHE", "KERNEL");
    array_each(struct moment, moment, history) {
        const struct charge *charge = &moment->charge;
        if (moment->age > 0 &&
            (moment->age > age / 2 || moment->age < YOUNGEST_ROW || rows++ >= HISTORY_ROWS))
            continue;
        age = moment->age;
        lines_add(lines, "  %7s %7s %9s %7s %10s %7s", words_time(age).text,
                  BYTES(charge->of[CHARGE_USAGE]), BYTES(charge_of_kind(charge, KIND_ANONYMOUS)),
                  BYTES(charge_of_kind(charge, KIND_TMPFS)),
                  BYTES(charge_of_kind(charge, KIND_PAGE_CACHE)),
                  BYTES(charge_of_kind(charge, KIND_KERNEL)));
    }
}

void view_account_text(FILE *out, const Account *account, struct triage_view view)
{
    g_autoptr(GPtrArray) lines = lines_new();
    g_autofree char *cause = words_cause(account), *losses = words_losses(account->lost);

    add_heading(lines, account);
    add_kinds(lines, account);
    add_occupants(lines, account, view.top);
    add_spools(lines, account->spools, view.top);
    if (account->occasion != OCCASION_END)
        add_history(lines, account->history);
    lines_add_blank(lines);
    lines_notices(lines, account->notices, "! ", WIDTH);
    if (!g_str_equal(losses, "lost 0"))
        lines_add(lines, "! %s", losses);
    lines_add(lines, "%s", cause);
    fputs(view.is_first ? "" : "\n", out);
    lines_print(out, lines);
}
