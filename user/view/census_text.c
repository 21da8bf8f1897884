// Censuses as text.
#include "view/census.h"

#include "base/scope.h"
#include "base/text.h"
#include "view/lines.h"
#include "view/words.h"

#include <inttypes.h>

#define WIDTH 100
#define DEFAULT_TOP 10
#define LEAST_NAME_WIDTH 24
#define MOST_NAME_WIDTH 56 // for which figures are given up

enum style {
    AS_BYTES,
    AS_COUNT,
    AS_WHOLE,
    AS_SHARE, // of the anonymous RSS
};

struct column {
    const char *heading;
    enum census_figure figure;
    enum style style;
};

static const struct column total_columns[] = {
    {"GROWTH", OF_BYTES_GROWTH, AS_BYTES},
    {"BYTES", OF_BYTES, AS_BYTES},
    {"SHARE", OF_BYTES, AS_SHARE},
    {},
};

static const struct column type_columns[] = {
    {"GROWTH", OF_BYTES_GROWTH, AS_BYTES}, {"+COUNT", OF_COUNT_GROWTH, AS_COUNT},
    {"BYTES", OF_BYTES, AS_BYTES},         {"COUNT", OF_COUNT, AS_COUNT},
    {"SIZEOF", OF_SIZEOF, AS_BYTES},       {"PAYLOAD", OF_PAYLOAD, AS_BYTES},
    {"HEADERS", OF_HEADER, AS_BYTES},      {"SPARE", OF_SPARE, AS_BYTES},
    {"SLOTS", OF_SLOT, AS_BYTES},          {"MALLOC", OF_MALLOC, AS_BYTES},
    {"ROUNDING", OF_ROUNDING, AS_BYTES},   {"SPILLED", OF_SPILLED, AS_COUNT},
    {"EMBEDDED", OF_EMBEDDED, AS_COUNT},   {},
};

static const struct column holder_columns[] = {
    {"GROWTH", OF_BYTES_GROWTH, AS_BYTES},
    {"BYTES", OF_BYTES, AS_BYTES},
    {"OBJECTS", OF_COUNT, AS_COUNT},
    {},
};

static const struct column waste_columns[] = {
    {"SAVING", OF_BYTES, AS_BYTES},
    {"COUNT", OF_COUNT, AS_COUNT},
    {},
};

static const struct column string_columns[] = {
    {"BYTES", OF_BYTES, AS_BYTES},
    {"COUNT", OF_COUNT, AS_COUNT},
    {"PAYLOAD", OF_PAYLOAD, AS_BYTES},
    {},
};

static const struct column heap_columns[] = {
    {"IN USE", OF_BYTES, AS_BYTES},
    {"BLOCKS", OF_COUNT, AS_COUNT},
    {"OVERHEAD", OF_OVERHEAD, AS_BYTES},
    {"FREE", OF_FREE, AS_BYTES},
    {"FREE RSS", OF_FREE_RESIDENT, AS_BYTES},
    {"ARENAS", OF_ARENAS, AS_WHOLE},
    {},
};

static const struct column size_class_columns[] = {
    {"IN USE", OF_BYTES, AS_BYTES},
    {"BLOCKS", OF_COUNT, AS_COUNT},
    {"FREE", OF_FREE_BLOCKS, AS_COUNT},
    {"USED", OF_USED_POOLS, AS_WHOLE},
    {"FULL", OF_FULL_POOLS, AS_WHOLE},
    {"EMPTY", OF_EMPTY_POOLS, AS_WHOLE},
    {},
};

// A column in which nothing was measured is left out, and so are the last if there is no room.
static const struct layout {
    const char *heading;
    const struct column *columns;
} layouts[TABLE_COUNT] = {
    [TABLE_TOTALS] = {"ANONYMOUS RSS", total_columns},
    [TABLE_TYPES] = {"TYPE", type_columns},
    [TABLE_INTERNAL_TYPES] = {"INTERNAL TYPE", type_columns},
    [TABLE_HOLDERS] = {"HOLDER", holder_columns},
    [TABLE_WASTE] = {"WASTE", waste_columns},
    [TABLE_STRINGS] = {"STRINGS, BY CHARACTER", string_columns},
    [TABLE_HEAPS] = {"ALLOCATOR", heap_columns},
    [TABLE_SIZE_CLASSES] = {"POOLS OR PAGES, BY BLOCK SIZE", size_class_columns},
};

static bool is_growth(enum census_figure figure)
{
    return figure >= OF_COUNT_GROWTH && figure <= OF_ENTRIES_GROWTH;
}

static struct figure cell(const Census *census, const struct column *column, int64_t value)
{
    struct figure figure = {"-"};

    if (value == UNMEASURED)
        return figure;
    if (column->style == AS_SHARE)
        g_snprintf(figure.text, sizeof(figure.text), "%.1f%%",
                   100 * (double)value / (double)MAX(census->anonymous, 1));
    else if (column->style == AS_WHOLE)
        g_snprintf(figure.text, sizeof(figure.text), "%" PRId64, value);
    else
        g_snprintf(figure.text, sizeof(figure.text), "%s%s",
                   is_growth(column->figure) && value > 0 ? "+" : "",
                   (column->style == AS_BYTES ? format_bytes : format_count)((double)value).text);
    return figure;
}

char *words_holder(const Census *census, const struct census_row *holder)
{
    GString *text = g_string_new(holder->name);
    int64_t entries = holder->of[OF_ENTRIES], growth = holder->of[OF_ENTRIES_GROWTH];

    if (!holder->type)
        return g_string_free(text, false);
    g_string_append_printf(text, " (%s", holder->type);
    if (entries != UNMEASURED)
        g_string_append_printf(text, ", %s %s", format_count((double)entries).text,
                               entries == 1 ? "entry" : "entries");
    double rate = growth == UNMEASURED ? 0 : (double)growth / census->growth_seconds;
    if (ABS(rate) >= 1)
        g_string_append_printf(text, ", %s%s/s", rate > 0 ? "+" : "", format_count(rate).text);
    else if (rate)
        g_string_append_printf(text, ", %+" PRId64, growth);
    g_string_append_c(text, ')');
    return g_string_free(text, false);
}

static char *label(const Census *census, enum census_table table, const struct census_row *row)
{
    g_autofree char *name =
        table == TABLE_HOLDERS ? words_holder(census, row) : g_strdup(row->name);
    int64_t nonresident = row->of[OF_NONRESIDENT];

    if (table == TABLE_TOTALS)
        return g_strdup(row->meaning);
    if (row->value)
        return g_strdup_printf("%s: '%s'", row->meaning, row->value);
    if (row->meaning)
        return g_strdup_printf("%s: %s", name, row->meaning);
    if (nonresident > row->of[OF_BYTES] / 10)
        return g_strdup_printf("%s  [%s not resident]", name,
                               format_bytes((double)nonresident).text);
    return g_steal_pointer(&name);
}

static int column_width(const struct column *column)
{
    return MAX(text_width(column->heading), 6) + 2;
}

// `row` is null for the heading.
static void add_line(GPtrArray *lines, const Census *census, const GPtrArray *columns,
                     const struct census_row *row, const char *name, int width)
{
    g_autoptr(GString) line = g_string_new(nullptr);

    pointers_each(const struct column, column, columns)
        g_string_append_printf(line, "%*s", column_width(column),
                               row ? cell(census, column, row->of[column->figure]).text
                                   : column->heading);
    g_string_append_printf(line, "  %s", name);
    g_autofree char *fitted = text_fit(line->str, MIN(width, text_width(line->str)));
    lines_add(lines, "%s", fitted);
}

// Types in one namespace differ only at their ends.
static int name_width(enum census_table table, const GPtrArray *rows, unsigned shown)
{
    int width = LEAST_NAME_WIDTH;

    for (unsigned i = 0; table == TABLE_TYPES && i < shown; i++)
        width = MAX(width, text_width(((struct census_row *)rows->pdata[i])->name) + 2);
    return MIN(width, MOST_NAME_WIDTH);
}

static GPtrArray *choose_columns(const GPtrArray *rows, const struct layout *layout, int width)
{
    GPtrArray *columns = g_ptr_array_new();

    for (const struct column *column = layout->columns; column->heading; column++) {
        bool is_measured = false;
        pointers_each(struct census_row, row, rows)
            is_measured |= row->of[column->figure] != UNMEASURED;
        if (is_measured && ((width -= column_width(column)) >= 0 || !columns->len))
            g_ptr_array_add(columns, (void *)column);
    }
    return columns;
}

static double pools_of(const struct census_row *row)
{
    return (double)row->of[OF_USED_POOLS] + (double)row->of[OF_FULL_POOLS] +
           (double)row->of[OF_EMPTY_POOLS];
}

static int most_pools_first(gconstpointer left, gconstpointer right)
{
    return COMPARE(pools_of(*(void *const *)right), pools_of(*(void *const *)left));
}

// They were asked for, so they are shown wherever they rank. Returns how many rows then are.
static unsigned bring_up_values(GPtrArray *rows, unsigned shown)
{
    for (unsigned i = shown; i < rows->len; i++)
        if (((struct census_row *)rows->pdata[i])->value)
            g_ptr_array_insert(rows, (int)shown++, g_ptr_array_steal_index(rows, i));
    return shown;
}

static void add_table(GPtrArray *lines, const Census *census, enum census_table table, int width,
                      unsigned top)
{
    const GPtrArray *all = census->tables[table];
    if (!all || !all->len)
        return;

    bool is_ranked = table >= TABLE_TYPES && table <= TABLE_HOLDERS;
    bool shows_growth = is_ranked && census->growth_seconds;
    g_autoptr(GPtrArray) rows = shows_growth ? census_grown(census, table)
                                             : g_ptr_array_copy((GPtrArray *)all, nullptr, nullptr);
    unsigned shown = table == TABLE_TOTALS ? rows->len : bring_up_values(rows, MIN(top, rows->len));
    if (!top && !shown)
        return;
    g_autoptr(GPtrArray) columns =
        choose_columns(all, &layouts[table], width - name_width(table, rows, shown));
    double rest = 0;

    if (table == TABLE_SIZE_CLASSES)
        g_ptr_array_sort(rows, most_pools_first);
    lines_add_blank(lines);
    add_line(lines, census, columns, nullptr, layouts[table].heading, width);
    for (unsigned i = 0; i < rows->len; i++) {
        const struct census_row *row = rows->pdata[i];
        g_autofree char *name = i < shown ? label(census, table, row) : nullptr;
        if (name)
            add_line(lines, census, columns, row, name, width);
        else
            rest += (double)row->of[shows_growth ? OF_BYTES_GROWTH : OF_BYTES];
    }
    if (!rows->len)
        lines_add(lines, "  none grew");
    else if (shown < rows->len)
        lines_add(lines, "  %u more: %s%s", rows->len - shown, shows_growth ? "+" : "",
                  format_bytes(rest).text);
}

static char *summary(const Census *census)
{
    GString *text = g_string_new(nullptr);
    double objects = 0;

    g_string_printf(text, "%s  pid %d", census->about.comm, census->about.pid);
    if (census->about.container)
        g_string_append_printf(text, "  in %s", census->about.container);
    if (census->about.runtime)
        g_string_append_printf(text, "  %s", census->about.runtime);
    if (census->anonymous != UNMEASURED)
        g_string_append_printf(text, "   anonymous RSS %s, %.1f%% explained",
                               format_bytes((double)census->anonymous).text,
                               census_explained_pct(census));
    if (census->tables[TABLE_TYPES]) {
        pointers_each(struct census_row, row, census->tables[TABLE_TYPES])
            objects += (double)row->of[OF_COUNT];
        g_string_append_printf(text, "   %s objects", format_count(objects).text);
    }
    if (census->growth_seconds)
        g_string_append_printf(text, "   growth over %.1f s", census->growth_seconds);
    if (census->paused_seconds)
        g_string_append_printf(text, "   paused for %.2f s", census->paused_seconds);
    return g_string_free(text, false);
}

void lines_census(GPtrArray *lines, const Census *census, int width, unsigned top)
{
    g_autofree char *heading = summary(census);

    lines_wrap(lines, heading, width, 4, G_MAXINT);
    lines_notices(lines, census->notices, "note: ", width);
    // After a comparison the question is what grew, and only the first tables answer it.
    for (enum census_table table = 0; table < TABLE_COUNT; table++)
        add_table(lines, census, table, width,
                  census->growth_seconds && table >= TABLE_WASTE ? 0 : top);
}

void view_census_text(FILE *out, const struct census_report *report)
{
    g_autoptr(GPtrArray) lines = lines_new();

    pointers_each(Census, census, report->censuses) {
        if (lines->len)
            lines_add_blank(lines);
        lines_census(lines, census, WIDTH, report->top ? report->top : DEFAULT_TOP);
    }
    lines_print(out, lines);
}
