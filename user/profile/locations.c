#include "profile/locations.h"

#include "base/scope.h"
#include "profile/trend.h"

const char *const by_names[] = {"stack", "line", "function", "file", "module", nullptr};

struct entry {
    struct location location;
    const struct row *last; // the stack that was last added, which recursion would add again
};

struct sums {
    const struct process *process;
    enum by by;
    GPtrArray *entries;
    GHashTable *by_location, *by_frame;
};

static struct location location_of(const struct frame *frame, enum by by)
{
    struct location location = {
        .kind = frame->kind, .named = frame->named, .module = frame->module};

    if (by == BY_MODULE) {
        location.module = frame->module ? frame->module : frame->file;
    } else {
        location.file = frame->file;
        location.function = by == BY_FILE ? nullptr : frame->function;
        location.line = by == BY_LINE && frame->file ? frame->line : 0;
    }
    return location;
}

// A line is one location, though a comprehension or a template gives it several functions.
static const char *telling_function(const struct location *location)
{
    return location->line ? nullptr : location->function;
}

static unsigned hash_location(const void *key)
{
    const struct location *location = key;
    unsigned hash = g_direct_hash(location->module) * 31 + g_direct_hash(location->file);
    return (hash * 31 + g_direct_hash(telling_function(location))) * 31 + location->line;
}

static int locations_equal(const void *left, const void *right)
{
    const struct location *a = left, *b = right;
    return a->kind == b->kind && a->module == b->module && a->file == b->file &&
           a->line == b->line && telling_function(a) == telling_function(b);
}

static struct entry *entry_of(struct sums *sums, const struct frame *frame)
{
    struct entry *entry = g_hash_table_lookup(sums->by_frame, frame);
    if (entry)
        return entry;

    struct entry wanted = {.location = location_of(frame, sums->by)};
    entry = g_hash_table_lookup(sums->by_location, &wanted);
    if (!entry) {
        entry = g_memdup2(&wanted, sizeof(wanted));
        g_hash_table_add(sums->by_location, entry);
        g_ptr_array_add(sums->entries, entry);
    }
    g_hash_table_insert(sums->by_frame, (void *)frame, entry);
    return entry;
}

static void add(struct sums *sums, const struct frame *frame, const struct row *row)
{
    struct entry *entry = entry_of(sums, frame);

    if (entry->last == row)
        return;
    entry->last = row;
    entry->location.layers |= LAYER_BIT(row->layer);
    process_join(sums->process, &entry->location.tally, &row->tally);
    holding_merge(&entry->location.holding, row->holding);
}

static void free_entry(void *data)
{
    g_free(((struct entry *)data)->location.holding);
    g_free(data);
}

static int compare_locations(const void *left, const void *right, void *sort)
{
    const struct location *a = *(void *const *)left, *b = *(void *const *)right;
    int order = holding_order(a->holding, b->holding, *(enum sort *)sort);
    return order ? order : tally_order(&a->tally, &b->tally, *(enum sort *)sort);
}

GPtrArray *process_locations(const struct process *process, enum by by, bool cumulative,
                             enum sort sort)
{
    static const struct frame unknown = {.function = "[unknown]", .module = "[unknown]"};
    g_autoptr(GPtrArray) rows = process_stacks(process, SORT_BYTES);
    g_autoptr(GHashTable) by_location = g_hash_table_new(hash_location, locations_equal);
    g_autoptr(GHashTable) by_frame = g_hash_table_new(nullptr, nullptr);
    struct sums sums = {process, by, g_ptr_array_new_with_free_func(free_entry), by_location,
                        by_frame};
    struct tally all = {};

    pointers_each(struct row, row, rows) {
        const struct backtrace *backtrace = row->backtrace;
        process_join(process, &all, &row->tally);
        if (!backtrace->depth)
            add(&sums, &unknown, row);
        else if (!cumulative)
            add(&sums, backtrace->frames[row->charged], row);
        for (unsigned i = 0; cumulative && i < backtrace->depth; i++)
            add(&sums, backtrace->frames[i], row);
    }
    pointers_each(struct location, location, sums.entries) {
        process_narrow(process, &all, &location->tally);
        if (location->holding && process->heap && process->heap->total.verdict.trend)
            location->holding->verdict = trend_judge(location->holding, process->heap);
    }
    // The sort is stable, so of locations that tie, a callee comes before its caller.
    g_ptr_array_sort_with_data(sums.entries, compare_locations, &sort);
    return sums.entries;
}
