#include "trace/heaps.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/units.h"
#include "patch/fitness.h"
#include "trace/heap.h"

#include <errno.h>

#define REST_AFTER_SWEEP 50 // times as long as it took, so that sweeps cost us 2% at most
// In traps: an entry with its walk, a return and a free.
#define FOLLOWED_PAIR_COST 4
#define SAMPLER_PAIR_NS 2

struct heaps {
    Kernel *kernel;
    Namer *namer;
    struct measures measures;

    GMutex mutex;
    struct ring_buffer *mappings;
    unsigned mappings_left;
    GHashTable *all; // struct live_heap, by the process's id
    int64_t frozen;  // when the counting stopped, or NEVER
    int64_t next_point, next_count;
};

static struct live_heap *find(const Heaps *heaps, uint32_t process)
{
    return g_hash_table_lookup(heaps->all, GUINT_TO_POINTER(process));
}

static int on_mapping(void *context, void *data, size_t)
{
    const struct mapping_event *event = data;
    Heaps *heaps = context;
    struct live_heap *heap = find(heaps, event->process);

    if (heap && !heap->has_too_many_mappings) {
        heap_add_mapping(heap, event);
        if (heap->has_too_many_mappings)
            kernel_steer(heaps->kernel, &heap->identity, COMMAND_DOUBT, DOUBT_PROBES, nullptr);
    }
    return --heaps->mappings_left ? 0 : -EAGAIN;
}

// At most a ringful, since others wait for the mutex.
static void take_mappings(Heaps *heaps)
{
    heaps->mappings_left = MAPPING_RING_BYTES / sizeof(struct mapping_event);
    ring_buffer__consume(heaps->mappings);
}

Heaps *heaps_new(Kernel *kernel, Namer *namer, struct measures measures)
{
    Heaps *heaps = g_new(Heaps, 1);
    *heaps = (Heaps){kernel, namer, measures, .frozen = NEVER,
                     .all = g_hash_table_new_full(nullptr, nullptr, nullptr, heap_free)};
    heaps->mappings = kernel_ring(kernel, RING_MAPPINGS, on_mapping, heaps);
    return heaps;
}

void heaps_free(Heaps *heaps)
{
    ring_buffer__free(heaps->mappings);
    g_hash_table_unref(heaps->all);
    g_free(heaps);
}

void heaps_follow(Heaps *heaps, const struct process_identity *identity, enum following following)
{
    LOCK(&heaps->mutex);
    struct live_heap *heap = find(heaps, identity->id);

    if (!heap) {
        heap = heap_new(identity);
        g_hash_table_insert(heaps->all, GUINT_TO_POINTER(identity->id), heap);
    }
    heap->has_probes |= following == FOLLOW_PROBES;
    heap->has_samples |= following == FOLLOW_SAMPLES;
}

void heaps_note_sampling(Heaps *heaps, uint32_t process, double interval)
{
    LOCK(&heaps->mutex);
    struct live_heap *heap = find(heaps, process);
    if (heap)
        heap->interval = MAX(heap->interval, interval);
}

static bool is_known(Heaps *heaps, uint32_t process)
{
    LOCK(&heaps->mutex);
    return find(heaps, process);
}

void heaps_close(Heaps *heaps, uint32_t process, const struct process_event *last, bool is_replaced)
{
    // A fork has its parent's sampler, and may be gone before anyone here has heard of it.
    if (last && last->heap.peaks && !is_known(heaps, process))
        heaps_follow(heaps, &last->identity, FOLLOW_SAMPLES);
    LOCK(&heaps->mutex);
    struct live_heap *heap = find(heaps, process);

    if (!heap || heap->ended)
        return;
    heap->ended = true;
    heap->is_replaced = is_replaced;
    heap->until = MIN(last ? (int64_t)last->time_ns : clock_now(), heaps->frozen);
    heap->since = MIN(heap->since, heap->until);
    heap->kernels = last ? last->heap : (struct process_heap){.doubts = DOUBT_ALL};
    close_fd(&heap->statm);
}

int heaps_mappings_fd(const Heaps *heaps)
{
    return ring_buffer__epoll_fd(heaps->mappings);
}

void heaps_take_mappings(Heaps *heaps)
{
    LOCK(&heaps->mutex);
    take_mappings(heaps);
}

void heaps_add_lifetimes(Heaps *heaps, uint32_t process, unsigned row, struct amount calls)
{
    LOCK(&heaps->mutex);
    struct live_heap *heap = find(heaps, process);
    if (heap)
        amount_add(&heap->lifetimes[MIN(row, LIFETIME_ROWS - 1)], calls);
}

static void catch_up(Heaps *heaps)
{
    table_each(struct live_heap, heap, heaps->all) {
        struct process_state state;
        if (!heap->ended && kernel_read_process(heaps->kernel, &heap->identity, &state)) {
            heap->kernels = state.heap;
            heap->until = MIN(clock_now(), heaps->frozen);
        }
    }
}

void heaps_catch_up(Heaps *heaps)
{
    LOCK(&heaps->mutex);
    catch_up(heaps);
}

// A process can have blocks a moment before it is known here.
static bool is_wanted(const struct live_heap *heap, uint32_t layer)
{
    return !heap || (!heap->ended && heap_trusts(heap, layer));
}

static bool take_holder(const void *key, const void *value, void *context)
{
    const struct holder_key *holder = key;
    Heaps *heaps = context;
    struct live_heap *heap = find(heaps, holder->process);

    if (heap)
        heap_set_holder(heap, holder, value);
    return is_wanted(heap, holder->layer);
}

static bool take_block(const void *key, const void *value, void *context)
{
    const struct block *block = value;
    Heaps *heaps = context;
    struct live_heap *heap = find(heaps, ((const struct block_key *)key)->process);

    if (heap && !heap->is_final)
        heap_count_block(heap, &heaps->measures, block);
    return is_wanted(heap, block->layer);
}

static void count_blocks(Heaps *heaps)
{
    int64_t start = clock_now();

    // An ended process is counted only once, and may have unmapped much just before.
    take_mappings(heaps);
    catch_up(heaps); // for the ages of the mappings
    table_each(struct live_heap, heap, heaps->all)
        if (!heap->is_final)
            heap_start_count(heap, &heaps->measures);
    kernel_sweep_holders(heaps->kernel, take_holder, heaps);
    catch_up(heaps);
    kernel_sweep_blocks(heaps->kernel, take_block, heaps);
    table_each(struct live_heap, heap, heaps->all)
        heap->is_final = heap->ended;
    heaps->next_count = clock_now() + (clock_now() - start) * REST_AFTER_SWEEP;
}

static void add_points(Heaps *heaps)
{
    int64_t start = clock_now();

    kernel_sweep_holders(heaps->kernel, take_holder, heaps);
    table_each(struct live_heap, heap, heaps->all)
        if (!heap->ended)
            heap_add_point(heap, start);
    heaps->next_point = start + MIN((clock_now() - start) * REST_AFTER_SWEEP, 2 * SECOND);
}

void heaps_step(Heaps *heaps)
{
    LOCK(&heaps->mutex);
    bool has_ended = false;

    table_each(struct live_heap, heap, heaps->all)
        has_ended |= heap->ended && !heap->is_final;
    if (heaps->measures.live && heaps->frozen == NEVER && clock_now() >= heaps->next_point)
        add_points(heaps);
    if (has_ended && clock_now() >= heaps->next_count)
        count_blocks(heaps);
}

void heaps_freeze(Heaps *heaps)
{
    LOCK(&heaps->mutex);
    if (heaps->frozen != NEVER)
        return;
    if (heaps->measures.live)
        add_points(heaps);
    heaps->frozen = clock_now();
}

static double calls_in(const struct process *process, uint32_t layers)
{
    double calls = 0;
    table_each(struct row, row, process->sizes)
        calls += layers & LAYER_BIT(row->layer) ? row->tally.calls.value : 0;
    return calls;
}

// Its price, or why it is no cure here.
static char *offer_sampler(const struct process *process, double budget_pct, double rate)
{
    g_autoptr(GError) error = nullptr;
    int pid = process->about.pid;

    array_each(struct notice, notice, process->notices)
        if (g_str_equal(notice->code, "no_sampler"))
            return g_strdup("the sampler was refused");
    if (!process->about.ended && !fitness_check(pid, fitness_is_held(pid), &error))
        return g_strdup_printf("the sampler would be refused, since %s", error->message);
    return g_strdup_printf("--inject would take about %.1f%% of a CPU",
                           budget_pct + rate * SAMPLER_PAIR_NS / SECOND * 100);
}

static void explain_cost(const Profile *profile, struct process *process, double trap_ns)
{
    double rate = process->seconds ? calls_in(process, ~0U) / process->seconds : 0;
    g_autofree char *offer = offer_sampler(process, profile->budget_pct, rate);
    notices_printf(
        process->notices, "live_over_budget",
        "at %s calls/s, following every block does not fit the budget, so its live heap is not "
        "known; --exact would take about %.0f%% of a CPU, and %s",
        format_count(rate).text, rate * FOLLOWED_PAIR_COST * trap_ns / SECOND * 100, offer);
}

static void explain_small_objects(const Profile *profile, struct process *process)
{
    double rate =
        process->seconds ? calls_in(process, LAYER_BIT(LAYER_PYMALLOC)) / process->seconds : 0;
    g_autofree char *offer = offer_sampler(process, MAX(profile->budget_pct, 1), rate);
    notices_printf(process->notices, "live_small_objects",
                   "Python's small objects, at %s calls/s, can be followed only by the "
                   "sampler, even with --exact; %s",
                   format_count(rate).text, offer);
}

static void explain(const Heaps *heaps, const Profile *profile, const struct live_heap *heap,
                    struct process *process)
{
    if (heap->kernels.doubts & DOUBT_ALL)
        notices_add(process->notices, "live_unknown",
                    "frees went unseen while heapsnoop was stopped or behind, so its live heap is "
                    "not known; run it again");
    else if (heap->kernels.doubts && heap->has_samples && !heap->has_probes)
        notices_add(process->notices, "live_over_budget",
                    "its calls to mmap do not fit the budget, so its own mappings are not in the "
                    "live heap; --exact follows them");
    else if (heap->kernels.doubts && process->total.calls.estimated)
        explain_cost(profile, process, kernel_trap_costs(heaps->kernel).emulated_ns);
    else if (heap->kernels.doubts)
        notices_add(process->notices, "live_unknown",
                    "its probes were paused or taken out for a while, so frees went unseen and its "
                    "live heap is not known; use --inject or --exact");
    if (heap_has_unseen_frees(heap))
        notices_add(
            process->notices, "live_unknown",
            "some stacks' blocks are freed unseen, as through a pointer to free that was "
            "copied before --inject, so they are left out of the live heap; launch it under "
            "heapsnoop, or use --exact --no-inject");
    if (!heap->has_samples && process->about.runtime &&
        g_str_has_prefix(process->about.runtime, "py"))
        explain_small_objects(profile, process);
    if (process->about.runtime && g_str_has_prefix(process->about.runtime, "rb"))
        notices_add(process->notices, "live_small_objects",
                    "Ruby frees an object's slot with no call to probe, so the live heap has only "
                    "what comes from malloc, and a busy line may be charged for the records of the "
                    "heap's pages; `heapsnoop objects -d` shows which classes grow");
}

void heaps_fill(Heaps *heaps, Profile *profile)
{
    LOCK(&heaps->mutex);

    if (g_hash_table_size(heaps->all))
        count_blocks(heaps);
    pointers_each(struct process, process, profile->processes) {
        struct live_heap *heap = find(heaps, process->about.id);
        // An exec gives back all that the program held.
        if (!heap || heap->is_replaced || heap->is_reported)
            continue;
        if (heaps->measures.live)
            explain(heaps, profile, heap, process);
        if (heap_trusts(heap, heap->has_samples ? FROM_SAMPLER : 0))
            heap_fill(heap, heaps->namer, process);
        heap->is_reported = process->about.ended;
    }
    table_each(struct live_heap, heap, heaps->all)
        if (heap->is_final && (heap->is_reported || heap->is_replaced))
            g_hash_table_iter_remove(&heap_at);
}
