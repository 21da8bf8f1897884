#include "profile/census.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"

const char *const census_table_names[TABLE_COUNT] = {
    [TABLE_TOTALS] = "totals",
    [TABLE_TYPES] = "types",
    [TABLE_INTERNAL_TYPES] = "internal_types",
    [TABLE_HOLDERS] = "holders",
    [TABLE_WASTE] = "waste",
    [TABLE_STRINGS] = "strings",
    [TABLE_HEAPS] = "heaps",
    [TABLE_SIZE_CLASSES] = "size_classes",
};

#define FIGURE_NAME(constant, name) name,
const char *const census_figure_names[FIGURE_COUNT] = {CENSUS_FIGURES(FIGURE_NAME)};

struct entry {
    struct census_row row;
    enum census_table table;
};

static unsigned hash_entry(gconstpointer key)
{
    return g_direct_hash(((const struct entry *)key)->row.name);
}

static int entries_equal(gconstpointer left, gconstpointer right)
{
    const struct entry *a = left, *b = right;
    return a->table == b->table && a->row.name == b->row.name && a->row.kind == b->row.kind;
}

Census *census_new(const struct about *about)
{
    Census *census = g_new(Census, 1);

    *census = (Census){.about = *about,
                       .names = text_keeper_new(),
                       .time = clock_now(),
                       .anonymous = UNMEASURED,
                       .index = g_hash_table_new_full(hash_entry, entries_equal, g_free, nullptr),
                       .notices = notices_new()};
    census->about.comm = text_keep(census->names, about->comm);
    census->about.container = text_keep(census->names, about->container);
    return census;
}

void census_free(Census *census)
{
    if (!census)
        return;
    for (enum census_table table = 0; table < TABLE_COUNT; table++)
        g_clear_pointer(&census->tables[table], g_ptr_array_unref);
    g_hash_table_unref(census->index);
    g_array_unref(census->notices);
    g_hash_table_unref(census->names);
    g_free(census);
}

void census_open_table(Census *census, enum census_table table)
{
    if (!census->tables[table])
        census->tables[table] = g_ptr_array_new();
}

struct census_row *census_row(Census *census, enum census_table table, const char *kind,
                              const char *name)
{
    struct entry wanted = {{.name = text_keep(census->names, name), .kind = text_name(kind)},
                           table};
    struct entry *entry = g_hash_table_lookup(census->index, &wanted);

    if (!entry) {
        for (enum census_figure figure = 0; figure < FIGURE_COUNT; figure++)
            wanted.row.of[figure] = UNMEASURED;
        entry = g_memdup2(&wanted, sizeof(wanted));
        g_hash_table_add(census->index, entry);
        census_open_table(census, table);
        g_ptr_array_add(census->tables[table], entry);
    }
    return &entry->row;
}

static int64_t or_zero(int64_t figure)
{
    return figure == UNMEASURED ? 0 : figure;
}

void census_add(struct census_row *row, enum census_figure figure, uint64_t amount)
{
    row->of[figure] = (int64_t)(or_zero(row->of[figure]) + amount);
}

void census_add_type(struct census_row *row, uint64_t count, uint64_t own_size, bool is_size_known)
{
    is_size_known &= row->of[OF_COUNT] == UNMEASURED || row->of[OF_SIZEOF] != UNMEASURED;
    census_add(row, OF_COUNT, count);
    census_add(row, OF_SIZEOF, own_size);
    row->of[OF_SIZEOF] = is_size_known ? row->of[OF_SIZEOF] : UNMEASURED;
}

void census_total(Census *census, const char *name, uint64_t bytes, const char *meaning)
{
    struct census_row *row = census_row(census, TABLE_TOTALS, nullptr, name);

    row->meaning = text_keep(census->names, meaning);
    census_add(row, OF_BYTES, bytes);
}

struct census_row *census_waste(Census *census, const char *kind, const char *name,
                                struct saving saving, const char *meaning)
{
    struct census_row *row = saving.bytes ? census_row(census, TABLE_WASTE, kind, name) : nullptr;

    if (row) {
        row->meaning = text_keep(census->names, meaning);
        census_add(row, OF_COUNT, saving.count);
        census_add(row, OF_BYTES, saving.bytes);
    }
    return row;
}

static int largest_first(gconstpointer left, gconstpointer right)
{
    const struct census_row *a = *(void *const *)left, *b = *(void *const *)right;
    int order = COMPARE(b->of[OF_BYTES_GROWTH], a->of[OF_BYTES_GROWTH]);

    order = order ? order : COMPARE(b->of[OF_BYTES], a->of[OF_BYTES]);
    return order ? order : g_strcmp0(a->name, b->name);
}

void census_sort(Census *census)
{
    for (enum census_table table = TABLE_TYPES; table <= TABLE_WASTE; table++)
        if (census->tables[table])
            g_ptr_array_sort(census->tables[table], largest_first);
}

double census_explained_pct(const Census *census)
{
    struct entry wanted = {{.name = text_name("unexplained")}, TABLE_TOTALS};
    const struct entry *entry = g_hash_table_lookup(census->index, &wanted);
    double share = entry ? (double)entry->row.of[OF_BYTES] / (double)MAX(census->anonymous, 1) : 1;

    // The rows of a process that grew meanwhile can overshoot, which is an error all the same.
    return 100 * MAX(1 - ABS(share), 0);
}

static const struct {
    enum census_figure level, growth;
} compared[] = {
    {OF_COUNT, OF_COUNT_GROWTH},
    {OF_BYTES, OF_BYTES_GROWTH},
    {OF_ENTRIES, OF_ENTRIES_GROWTH},
};

static void compare_table(Census *after, const Census *before, enum census_table table)
{
    pointers_each(struct entry, old, before->tables[table]) {
        if (g_hash_table_contains(after->index, old))
            continue;
        struct census_row *gone = census_row(after, table, old->row.kind, old->row.name);
        gone->type = text_keep(after->names, old->row.type);
        gone->meaning = text_keep(after->names, old->row.meaning);
        for (size_t i = 0; i < G_N_ELEMENTS(compared); i++)
            if (old->row.of[compared[i].level] != UNMEASURED)
                gone->of[compared[i].level] = 0;
    }
    pointers_each(struct entry, now, after->tables[table]) {
        const struct entry *old = g_hash_table_lookup(before->index, now);
        for (size_t i = 0; i < G_N_ELEMENTS(compared); i++) {
            enum census_figure level = compared[i].level;
            if (now->row.of[level] != UNMEASURED && (!old || old->row.of[level] != UNMEASURED))
                now->row.of[compared[i].growth] =
                    (int64_t)((uint64_t)now->row.of[level] - (old ? old->row.of[level] : 0));
        }
    }
}

void census_compare(Census *after, const Census *before)
{
    for (enum census_table table = TABLE_TOTALS; table <= TABLE_HOLDERS; table++)
        if (after->tables[table] && before->tables[table])
            compare_table(after, before, table);
    // What it missed passes for growth.
    after->torn += before->torn;
    array_each(struct notice, notice, before->notices)
        if (g_strv_contains((const char *[]){"swapped", "torn_reads", "census_cut", nullptr},
                            notice->code))
            notices_printf(after->notices, notice->code, "in the first census, %s",
                           notice->message);
    after->growth_seconds = (double)MAX(after->time - before->time, 1) / SECOND;
    census_sort(after);
}

GPtrArray *census_grown(const Census *census, enum census_table table)
{
    GPtrArray *grown = g_ptr_array_new();

    if (census->tables[table])
        pointers_each(struct census_row, row, census->tables[table])
            if (row->of[OF_BYTES_GROWTH] > 0)
                g_ptr_array_add(grown, row);
    g_ptr_array_sort(grown, largest_first);
    return grown;
}
