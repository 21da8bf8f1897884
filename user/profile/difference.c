#include "profile/difference.h"

#include "base/scope.h"
#include "profile/sift.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum side {
    NOW,
    BASE,
    SIDES,
};

struct difference change_difference(const struct change *change, enum weight weight)
{
    struct amount now = change->now[weight], base = change->base[weight];
    double value = now.value - base.value;
    double margin = amount_margin((struct amount){.variance = now.variance + base.variance});

    return (struct difference){value, value - margin - now.under - base.over,
                               value + margin + now.over + base.under,
                               now.estimated || base.estimated};
}

// Rows that differ only in their layers or offsets are one change.
static void add_figures(struct amount sum[WEIGHT_COUNT], const struct process *process,
                        const struct tally *tally, const struct holding *holding)
{
    struct tally joined = {.calls = sum[WEIGHT_CALLS], .bytes = sum[WEIGHT_BYTES]};

    process_join(process, &joined, tally);
    sum[WEIGHT_CALLS] = joined.calls;
    sum[WEIGHT_BYTES] = joined.bytes;
    for (enum weight weight = WEIGHT_BLOCKS; weight < WEIGHT_COUNT; weight++)
        amount_add(&sum[weight], weigh(tally, holding, weight));
}

static double size_of(const struct change *change, enum weight weight)
{
    return fabs(change->now[weight].value - change->base[weight].value);
}

static int compare_changes(const void *left, const void *right, void *data)
{
    const struct change *a = left, *b = right;
    enum weight weight = *(enum weight *)data;
    int order = COMPARE(size_of(b, weight), size_of(a, weight));

    order = order ? order : COMPARE(b->now[weight].value, a->now[weight].value);
    for (enum weight other = WEIGHT_COUNT; !order && other--;)
        order = COMPARE(size_of(b, other), size_of(a, other));
    return order;
}

static int compare_pairs(const void *left, const void *right, void *weight)
{
    return compare_changes(&((const struct pair *)left)->total,
                           &((const struct pair *)right)->total, weight);
}

static void add_total(struct amount sum[WEIGHT_COUNT], const struct process *process)
{
    if (process)
        add_figures(sum, process, &process->total, process->heap ? &process->heap->total : nullptr);
}

static void add_pair(GArray *pairs, const struct process *now, const struct process *base)
{
    struct pair pair = {now, base, .weights = process_weights(now ? now : base)};

    pair.weights &= process_weights(base ? base : now);
    add_total(pair.total.now, now);
    add_total(pair.total.base, base);
    g_array_append_val(pairs, pair);
}

static char *identity_of(const struct process *process, enum group group)
{
    const struct about *about = &process->about;

    if (group != GROUP_PROCESS)
        return g_strdup_printf("%" PRIu64, group_key(process, group));
    // The sums that `serve` gives have no pid, and go by their containers.
    return g_strdup_printf("%d %" PRIu64 " %p %p", about->pid, about->start_time, about->comm,
                           about->pid ? nullptr : about->container);
}

static int compare_ids(const void *left, const void *right)
{
    const struct process *a = *(void *const *)left, *b = *(void *const *)right;
    return COMPARE(a->about.id, b->about.id);
}

// A program that execs itself has one identity several times, so each is followed by its turn.
static GHashTable *identities_of(const Profile *profile)
{
    GHashTable *identities = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
    g_autoptr(GHashTable) turns = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
    g_autoptr(GPtrArray) processes = g_ptr_array_new();

    g_ptr_array_extend(processes, profile->processes, nullptr, nullptr);
    g_ptr_array_sort(processes, compare_ids);
    pointers_each(struct process, process, processes) {
        char *identity = identity_of(process, profile->group);
        unsigned turn = GPOINTER_TO_UINT(g_hash_table_lookup(turns, identity)) + 1;
        g_hash_table_insert(identities, process, g_strdup_printf("%s %u", identity, turn));
        g_hash_table_insert(turns, identity, GUINT_TO_POINTER(turn));
    }
    return identities;
}

GArray *profile_pairs(const Profile *now, const Profile *base, enum weight weight)
{
    GArray *pairs = g_array_new(false, false, sizeof(struct pair));
    g_autoptr(GHashTable) waiting = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) paired = g_hash_table_new(nullptr, nullptr);
    unsigned base_count = base ? base->processes->len : 0;

    // What else could be meant, whatever their names?
    if (now->processes->len == 1 && base_count == 1) {
        add_pair(pairs, now->processes->pdata[0], base->processes->pdata[0]);
        return pairs;
    }
    g_autoptr(GHashTable) ours = identities_of(now), theirs = base ? identities_of(base) : nullptr;
    for (unsigned i = 0; i < base_count; i++)
        g_hash_table_insert(waiting, g_hash_table_lookup(theirs, base->processes->pdata[i]),
                            base->processes->pdata[i]);
    pointers_each(struct process, process, now->processes) {
        struct process *old = g_hash_table_lookup(waiting, g_hash_table_lookup(ours, process));
        add_pair(pairs, process, old);
        g_hash_table_add(paired, old);
    }
    for (unsigned i = 0; i < base_count; i++)
        if (!g_hash_table_contains(paired, base->processes->pdata[i]))
            add_pair(pairs, nullptr, base->processes->pdata[i]);
    g_array_sort_with_data(pairs, compare_pairs, &weight);
    return pairs;
}

// The changes of one pair, while the rows of its two sides are entered.
struct comparison {
    const struct pair *pair;
    GArray *changes;
    GHashTable *places; // in the changes, by key and counting from 1
    GHashTable *frame_keys;
};

static struct comparison comparison_new(const struct pair *pair)
{
    return (struct comparison){pair, g_array_new(false, false, sizeof(struct change)),
                               g_hash_table_new(nullptr, nullptr),
                               g_hash_table_new(nullptr, nullptr)};
}

static const struct process *process_on(const struct pair *pair, enum side side)
{
    return side == NOW ? pair->now : pair->base;
}

// `names` says what it is, in case it is new.
static void enter(struct comparison *comparison, enum side side, uint64_t key,
                  const struct change *names, const struct tally *tally,
                  const struct holding *holding)
{
    unsigned place =
        GPOINTER_TO_UINT(g_hash_table_lookup(comparison->places, GSIZE_TO_POINTER(key)));

    if (!place) {
        place = g_array_append_vals(comparison->changes, names, 1)->len;
        g_hash_table_insert(comparison->places, GSIZE_TO_POINTER(key), GUINT_TO_POINTER(place));
    }
    struct change *change = &g_array_index(comparison->changes, struct change, place - 1);
    change->location.layers |= names->location.layers;
    add_figures(side == NOW ? change->now : change->base, process_on(comparison->pair, side), tally,
                holding);
}

static void enter_row(struct comparison *comparison, enum side side, uint64_t key,
                      const struct row *row)
{
    struct change names = {.row = row, .location.layers = LAYER_BIT(row->layer)};

    if (row_has_weight(process_on(comparison->pair, side), row))
        enter(comparison, side, key, &names, &row->tally, row->holding);
}

static bool has_changed(const struct change *change, unsigned weights)
{
    for (enum weight weight = 0; weight < WEIGHT_COUNT; weight++)
        if (weights & WEIGHT_BIT(weight) && size_of(change, weight) >= 0.5)
            return true;
    return false;
}

static GArray *comparison_close(struct comparison *comparison, enum weight weight)
{
    unsigned kept = 0;

    array_each(struct change, change, comparison->changes)
        if (has_changed(change, comparison->pair->weights))
            g_array_index(comparison->changes, struct change, kept++) = *change;
    g_array_set_size(comparison->changes, kept);
    g_array_sort_with_data(comparison->changes, compare_changes, &weight);
    g_hash_table_unref(comparison->places);
    g_hash_table_unref(comparison->frame_keys);
    return comparison->changes;
}

GArray *pair_sizes(const struct pair *pair, enum weight weight)
{
    struct comparison comparison = comparison_new(pair);

    for (enum side side = 0; side < SIDES; side++) {
        if (!process_on(pair, side))
            continue;
        g_autoptr(GPtrArray) rows = process_sizes(process_on(pair, side));
        pointers_each(struct row, row, rows)
            enter_row(&comparison, side, key_with(key_with(0, row->key), row->max), row);
    }
    return comparison_close(&comparison, weight);
}

static uint64_t portable_key(struct frame frame)
{
    const char *slash = frame.module ? strrchr(frame.module, '/') : nullptr;

    if (slash && frame.kind == FRAME_NATIVE)
        frame.module = slash + 1;
    frame.inlined = false;
    return frame_key(&frame, false);
}

static uint64_t stack_key(struct comparison *comparison, const struct backtrace *backtrace)
{
    uint64_t key = backtrace->cut;

    for (unsigned i = 0; i < backtrace->depth; i++) {
        const struct frame *frame = backtrace->frames[i];
        void *known = g_hash_table_lookup(comparison->frame_keys, frame);
        if (!known) {
            known = GSIZE_TO_POINTER(portable_key(*frame));
            g_hash_table_insert(comparison->frame_keys, (void *)frame, known);
        }
        key = key_with(key, GPOINTER_TO_SIZE(known));
    }
    return key;
}

static void enter_location(struct comparison *comparison, enum side side,
                           const struct location *location)
{
    struct change names = {.location = *location};
    struct frame frame = {.kind = location->kind,
                          .function = location->line ? nullptr : location->function,
                          .file = location->file,
                          .line = location->line,
                          .module = location->module};

    names.location.tally = (struct tally){};
    names.location.holding = nullptr;
    enter(comparison, side, portable_key(frame), &names, &location->tally, location->holding);
}

GArray *pair_code(const struct pair *pair, enum by by, bool cumulative, enum weight weight)
{
    struct comparison comparison = comparison_new(pair);

    for (enum side side = 0; side < SIDES; side++) {
        const struct process *process = process_on(pair, side);
        if (!process)
            continue;
        g_autoptr(GPtrArray) rows = by == BY_STACK
                                        ? process_stacks(process, SORT_BYTES)
                                        : process_locations(process, by, cumulative, SORT_BYTES);
        pointers_each(void, row, rows) {
            if (by == BY_STACK)
                enter_row(&comparison, side, stack_key(&comparison, ((struct row *)row)->backtrace),
                          row);
            else
                enter_location(&comparison, side, row);
        }
    }
    return comparison_close(&comparison, weight);
}
