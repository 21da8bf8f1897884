#include "trace/heap.h"

#include "base/clock.h"
#include "base/scope.h"
#include "proc/process.h"
#include "profile/thinning.h"

#include <math.h>

#define MOST_POINTS (4 * HOLDING_STEPS)
#define LEAST_POINTS 6
#define MAX_MAPPINGS (1 << 20)
// A few frees can be missed as hooks go in. Those are set against all that a stack has allocated,
// and more against what it holds.
#define STRAY_MISSES 0.01
#define MOST_STRAYS 8

// A stack, or a range of sizes.
struct site_level {
    uint64_t key;
    uint32_t layer; // perhaps with FROM_SAMPLER
    uint64_t max;
    struct holder holder;
    GArray *history; // floats, one for each of the heap's times; or null
    struct backtrace *backtrace;
    struct holding counted; // the blocks, bytes and births of the last count
};

struct mapping {
    uint64_t start, end;
    int64_t born;
    struct site_level *site;
};

static unsigned hash_site(const void *key)
{
    const struct site_level *site = key;
    return (site->key ^ site->key >> 32) * 31 + site->layer;
}

static int sites_equal(const void *left, const void *right)
{
    const struct site_level *a = left, *b = right;
    return a->key == b->key && a->layer == b->layer;
}

static void free_site(void *data)
{
    struct site_level *site = data;
    g_clear_pointer(&site->history, g_array_unref);
    g_clear_pointer(&site->backtrace, g_atomic_rc_box_release);
    g_free(site);
}

static struct site_level *site_of(GHashTable *sites, uint64_t key, uint32_t layer)
{
    struct site_level wanted;

    wanted.key = key;
    wanted.layer = layer;
    struct site_level *site = g_hash_table_lookup(sites, &wanted);
    if (!site) {
        site = g_memdup2(&(struct site_level){.key = key, .layer = layer}, sizeof(*site));
        g_hash_table_add(sites, site);
    }
    return site;
}

// By their ends, so that the first which reaches past an address can be found.
static int compare_mappings(const void *left, const void *right, void *)
{
    return COMPARE(((const struct mapping *)left)->end, ((const struct mapping *)right)->end);
}

struct live_heap *heap_new(const struct process_identity *identity)
{
    struct live_heap heap = {
        .identity = *identity,
        .since = clock_now(),
        .statm = proc_open((int)identity->pid, "statm"),
        .sites = g_hash_table_new_full(hash_site, sites_equal, free_site, nullptr),
        .sizes = g_hash_table_new_full(hash_site, sites_equal, free_site, nullptr),
        .mappings = g_tree_new_full(compare_mappings, nullptr, g_free, nullptr),
        .times = g_array_new(false, false, sizeof(float)),
        .rss = g_array_new(false, false, sizeof(float)),
        .stride = 1,
    };
    heap.until = heap.since;
    heap_add_point(&heap, heap.since);
    return g_memdup2(&heap, sizeof(heap));
}

void heap_free(void *data)
{
    struct live_heap *heap = data;
    close_fd(&heap->statm);
    g_tree_unref(heap->mappings);
    g_hash_table_unref(heap->sites);
    g_hash_table_unref(heap->sizes);
    g_array_unref(heap->times);
    g_array_unref(heap->rss);
    g_free(heap);
}

bool heap_trusts(const struct live_heap *heap, uint32_t layer)
{
    return !(heap->kernels.doubts & (layer & FROM_SAMPLER ? DOUBT_ALL : DOUBT_ALL | DOUBT_PROBES));
}

// Only some of the frees that pass unseen are ever found out, so the rest would look like a leak.
static bool is_freed_unseen(const struct site_level *site)
{
    const struct holder *holder = &site->holder;
    double beside =
        holder->misses > MOST_STRAYS ? (double)holder->bytes : (double)holder->allocated;
    return holder->bytes > 0 && (double)holder->missed > STRAY_MISSES * beside;
}

bool heap_has_unseen_frees(const struct live_heap *heap)
{
    table_each(struct site_level, site, heap->sites)
        if (is_freed_unseen(site))
            return true;
    return false;
}

void heap_set_holder(struct live_heap *heap, const struct holder_key *key,
                     const struct holder *holder)
{
    site_of(heap->sites, key->stack, key->layer)->holder = *holder;
}

static void change_mapped(struct process_heap *mapped, struct holder *holder, int64_t bytes)
{
    if (holder->peaks != mapped->peaks) {
        holder->at_peak = holder->bytes;
        holder->peaks = mapped->peaks;
    }
    holder->bytes += bytes;
    mapped->bytes += bytes;
    mapped->peaks += mapped->bytes > mapped->peak;
    mapped->peak = MAX(mapped->peak, mapped->bytes);
}

static void put_mapping(struct live_heap *heap, struct mapping mapping)
{
    if (mapping.start >= mapping.end)
        return;
    change_mapped(&heap->mapped, &mapping.site->holder, (int64_t)(mapping.end - mapping.start));
    g_tree_insert(heap->mappings, g_memdup2(&mapping, sizeof(mapping)), nullptr);
}

static uint64_t end_of(uint64_t start, uint64_t length)
{
    uint64_t page = getpagesize();
    return start + (length + page - 1) / page * page;
}

// Gives the first mapping that it cut into, or one with no site.
static struct mapping unmap(struct live_heap *heap, uint64_t start, uint64_t end)
{
    struct mapping first = {};

    for (GTreeNode *node; start < end && (node = g_tree_upper_bound(
                                              heap->mappings, &(struct mapping){.end = start}));) {
        struct mapping old = *(struct mapping *)g_tree_node_key(node);
        if (old.start >= end)
            break;
        first = first.site ? first : old;
        change_mapped(&heap->mapped, &old.site->holder, -(int64_t)(old.end - old.start));
        g_tree_remove(heap->mappings, &old);
        put_mapping(heap, (struct mapping){old.start, start, old.born, old.site});
        put_mapping(heap, (struct mapping){end, old.end, old.born, old.site});
    }
    return first;
}

void heap_add_mapping(struct live_heap *heap, const struct mapping_event *event)
{
    struct mapping mapping =
        unmap(heap, event->old_start, end_of(event->old_start, event->old_length));

    mapping.start = event->start;
    mapping.end = end_of(event->start, event->length);
    unmap(heap, mapping.start, mapping.end);
    if (event->is_counted) {
        mapping.born = (int64_t)event->time_ns;
        mapping.site = site_of(heap->sites, event->stack, LAYER_MMAP);
        mapping.site->holder.allocated += mapping.end - mapping.start;
    }
    if (mapping.site)
        put_mapping(heap, mapping);
    heap->has_too_many_mappings = g_tree_nnodes(heap->mappings) >= MAX_MAPPINGS;
}

static void keep_even_points(GArray *series)
{
    for (size_t i = 0; series && 2 * i < series->len; i++)
        g_array_index(series, float, i) = g_array_index(series, float, 2 * i);
    if (series)
        g_array_set_size(series, (series->len + 1) / 2);
}

void heap_add_point(struct live_heap *heap, int64_t now)
{
    int64_t file_rss, rss = proc_read_rss_parts(heap->statm, &file_rss);

    if (rss < 0)
        return;
    heap->anonymous_rss = rss - file_rss;
    heap->file_rss = file_rss;
    if (heap->steps++ % heap->stride)
        return;
    g_array_append_val(heap->times, (float){(float)(now - heap->since)});
    g_array_append_val(heap->rss, (float){(float)heap->anonymous_rss});
    table_each(struct site_level, site, heap->sites) {
        if (!site->history && site->holder.bytes > 0)
            site->history = g_array_new(false, true, sizeof(float));
        if (site->history) {
            g_array_set_size(site->history, heap->times->len - 1);
            g_array_append_val(site->history, (float){(float)MAX(site->holder.bytes, 0)});
        }
    }
    if (heap->times->len <= MOST_POINTS)
        return;
    heap->stride *= 2;
    keep_even_points(heap->times);
    keep_even_points(heap->rss);
    table_each(struct site_level, site, heap->sites)
        keep_even_points(site->history);
}

void heap_count_block(struct live_heap *heap, const struct measures *measures,
                      const struct block *block)
{
    int64_t born = (int64_t)block->born_ns, span = MAX(heap->until - heap->since, 1);
    struct site_level *site = site_of(heap->sites, block->stack, block->layer);
    struct holding *held = &site->counted;
    struct tally sample = sample_tally((double)block->size, (double)block->weight);
    uint32_t layer = block->layer & ~FROM_SAMPLER;

    if (is_freed_unseen(site))
        return;
    held->born[CLAMP((born - heap->since) * HOLDING_STEPS / span, 0, HOLDING_STEPS - 1)] +=
        (float)block->weight;
    if (measures->older_ns && heap->until - born < measures->older_ns) {
        held->young_blocks += sample.calls.value;
        return;
    }
    struct size_class class = size_row_of(measures->by_class, layer, block->size);
    struct site_level *size = site_of(heap->sizes, class.min, block->layer);
    size->max = class.max;
    amount_add(&size->counted.blocks, sample.calls);
    amount_add(&size->counted.bytes, sample.bytes);
    amount_add(&held->blocks, sample.calls);
    amount_add(&held->bytes, sample.bytes);
}

void heap_start_count(struct live_heap *heap, const struct measures *measures)
{
    g_hash_table_remove_all(heap->sizes);
    table_each(struct site_level, site, heap->sites)
        site->counted = (struct holding){};
    for (GTreeNode *node = g_tree_node_first(heap->mappings); node; node = g_tree_node_next(node)) {
        const struct mapping *mapping = g_tree_node_key(node);
        uint64_t size = mapping->end - mapping->start;
        heap_count_block(
            heap, measures,
            &(struct block){mapping->site->key, mapping->born, size, size, LAYER_MMAP});
    }
}

// Between points it is taken to be straight, and it ends at `last`.
static void resample(const struct live_heap *heap, const GArray *series, float last,
                     float steps[HOLDING_STEPS])
{
    const float *times = (float *)heap->times->data, span = (float)(heap->until - heap->since);
    unsigned count = heap->times->len, next = 0;

    for (int step = 0; step < HOLDING_STEPS; step++) {
        float time = span * (float)(step + 1) / HOLDING_STEPS;
        while (next < count && times[next] < time)
            next++;
        float start = next ? times[next - 1] : 0, end = next < count ? times[next] : span;
        float before = series && next ? g_array_index(series, float, next - 1) : 0;
        float after = next == count ? last : series ? g_array_index(series, float, next) : 0;
        steps[step] =
            end > start ? before + (after - before) * (time - start) / (end - start) : after;
    }
}

// Its variance is in proportion to that of all that the site has allocated.
static struct amount part_of_allocated(const struct holder *holder, double bytes)
{
    double spread = ldexp((double)holder->spread, SPREAD_SHIFT);
    return (struct amount){bytes,
                           holder->allocated ? spread * bytes / (double)holder->allocated : 0,
                           .estimated = holder->spread};
}

static struct holding holding_of(const struct live_heap *heap, const struct site_level *site)
{
    const struct holder *holder = &site->holder;
    struct holding holding = site->counted;
    bool is_current =
        holder->peaks == (site->layer == LAYER_MMAP ? heap->mapped : heap->kernels).peaks;

    holding.peak_bytes =
        part_of_allocated(holder, (double)MAX(is_current ? holder->at_peak : holder->bytes, 0));
    holding.allocated_bytes = part_of_allocated(holder, (double)holder->allocated);
    holding.temporary_calls = amount_exact((double)holder->temporaries);
    resample(heap, site->history, (float)MAX(holder->bytes, 0), holding.history);
    return holding;
}

static void add_holding(const struct live_heap *heap, struct holding **sum, struct holding part,
                        uint32_t layer)
{
    *sum = *sum ? *sum : g_new0(struct holding, 1);
    holding_add(*sum, &part);
    if ((layer & FROM_SAMPLER) && heap->interval)
        holding_thin(*sum, heap->interval);
}

static struct heap *describe(const struct live_heap *heap)
{
    struct heap *result = g_new0(struct heap, 1);

    result->seconds = (double)(heap->until - heap->since) / SECOND;
    result->has_history = heap->times->len >= LEAST_POINTS;
    result->has_temporaries = !heap->interval;
    result->file_rss = heap->file_rss;
    resample(heap, heap->rss, (float)heap->anonymous_rss, result->anonymous_rss);
    for (int row = 0; row < LIFETIME_ROWS; row++) {
        result->lifetimes[row] = heap->lifetimes[row];
        result->lifetimes[row].estimated |= heap->interval && heap->lifetimes[row].value;
    }
    return result;
}

void heap_fill(struct live_heap *heap, Namer *namer, struct process *process)
{
    uint32_t layers = 0; // that have had blocks

    process->heap = describe(heap);
    table_each(struct site_level, site, heap->sites) {
        if (!heap_trusts(heap, site->layer) || is_freed_unseen(site))
            continue;
        layers |= LAYER_BIT(site->layer & ~FROM_SAMPLER);
        struct holding holding = holding_of(heap, site);
        holding_add(&process->heap->total, &holding);
        struct row wanted = {.layer = site->layer & ~FROM_SAMPLER, .key = site->key};
        if (!holding.peak_bytes.value && site->holder.bytes <= 0 && !holding.bytes.value &&
            !g_hash_table_contains(process->stacks, &wanted))
            continue;
        // The namer forgets a stack that has stopped allocating, and its blocks live on.
        if (site->key && !site->backtrace)
            site->backtrace = namer_backtrace(namer, heap->identity.id, site->key);
        if (!site->backtrace)
            continue;
        struct row *row = rows_get(process->stacks, wanted.layer, wanted.key);
        row->backtrace = row->backtrace ? row->backtrace : g_atomic_rc_box_acquire(site->backtrace);
        add_holding(heap, &row->holding, holding, site->layer);
    }
    table_each(struct site_level, size, heap->sizes) {
        if (!heap_trusts(heap, size->layer))
            continue;
        struct row *row = rows_get(process->sizes, size->layer & ~FROM_SAMPLER, size->key);
        row->max = size->max;
        add_holding(heap, &row->holding, size->counted, size->layer);
    }
    // No block of a size whose layer is followed is alive: that is known too.
    layers = heap_has_unseen_frees(heap) ? 0 : layers;
    table_each(struct row, row, process->sizes)
        if (!row->holding && (layers & LAYER_BIT(row->layer)))
            add_holding(heap, &row->holding, (struct holding){}, FROM_SAMPLER);
    if (heap->interval)
        holding_thin(&process->heap->total, heap->interval);
}
