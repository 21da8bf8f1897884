// A window slows a hot thread many times over, so counts cannot be scaled by the clock. Each thread
// in each window gives a rate instead: its calls over the CPU time that it would have needed with
// no probes. These rates, weighted by the CPU time that each stands for, are averaged and applied
// to the CPU time of the whole process.
#include "budget/estimate.h"

#include "base/scope.h"

#include <math.h>
#include <string.h>

// A trap leaves the pipeline empty and the branch predictors cold, so the code after it runs slowly
// for a while. These are shares of a trap's own cost, fitted to the programs in the benchmark.
#define DISTURBANCE_LIKELY 0.20
#define DISTURBANCE_LEAST 0.0
#define DISTURBANCE_MOST 0.45
// The most that code is slowed, which decides when the calls are closer together than that.
#define SLOWDOWN_LIKELY 1.6
#define SLOWDOWN_LEAST 1.0
#define SLOWDOWN_MOST 3.0
#define TRAP_UNCERTAINTY 0.05
#define SHORTEST_GAP_NS 3.0

// One thread in one window.
struct lane {
    uint64_t key; // window and thread
    double cpu_ns, cost_ns, traps;
    double weight, low_weight, high_weight; // of each of its calls
};

struct window {
    uint64_t key;
    double stands_for; // wall time, over the window's own length
    double cpu_ns;     // times that
};

// What a row gets for each nanosecond of the process's CPU time.
struct row_rate {
    struct count_key row;
    struct tally tally;
};

struct estimator {
    GArray *samples;
    uint32_t closed;      // the last window that has
    double unspoken_ns;   // CPU time that has not been estimated yet
    GArray *rates;        // struct row_rate, from the last windows that saw the process run
    bool has_rates;
};

Estimator *estimator_new(void)
{
    Estimator *estimator = g_new0(Estimator, 1);
    estimator->samples = g_array_new(false, false, sizeof(struct sample));
    estimator->rates = g_array_new(false, false, sizeof(struct row_rate));
    return estimator;
}

void estimator_free(Estimator *estimator)
{
    if (!estimator)
        return;
    g_array_unref(estimator->samples);
    g_array_unref(estimator->rates);
    g_free(estimator);
}

void estimator_add(Estimator *estimator, const struct sample *sample)
{
    g_array_append_val(estimator->samples, *sample);
    if (sample->key.kind == COUNT_PERIOD)
        estimator->closed = MAX(estimator->closed, sample->key.window);
}

// Inverts seen = gap + extra(gap), where the extra time starts at (slowdown - 1) * gap and levels
// off at `disturbance`.
static double undisturbed(double seen, double disturbance, double slowdown)
{
    if (disturbance <= 0 || slowdown <= 1)
        return fmax(seen, SHORTEST_GAP_NS);
    double knee = disturbance / (slowdown - 1);
    double b = knee + disturbance - fmax(seen, 0);
    return fmax((sqrt(b * b + 4 * knee * fmax(seen, 0)) - b) / 2, SHORTEST_GAP_NS);
}

struct gap estimate_gap(double seen_ns, double trap_ns)
{
    double doubt = TRAP_UNCERTAINTY * trap_ns;
    return (struct gap){
        undisturbed(seen_ns, DISTURBANCE_LIKELY * trap_ns, SLOWDOWN_LIKELY),
        undisturbed(seen_ns - doubt, DISTURBANCE_MOST * trap_ns, SLOWDOWN_MOST),
        undisturbed(seen_ns + doubt, DISTURBANCE_LEAST * trap_ns, SLOWDOWN_LEAST),
    };
}

// Finds or adds an element of a set whose elements start with their 64-bit key.
static void *element(GHashTable *set, uint64_t key, size_t size)
{
    uint64_t *found = g_hash_table_lookup(set, &key);
    if (!found) {
        found = g_malloc0(size);
        *found = key;
        g_hash_table_add(set, found);
    }
    return found;
}

// The closed windows that are being settled.
struct batch {
    GHashTable *lanes, *windows;
    double weighted_cpu_ns;
    double running_windows; // how many saw the process run
};

static struct lane *lane_of(const struct batch *batch, const struct count_key *key)
{
    return element(batch->lanes, (uint64_t)key->window << 32 | key->lane, sizeof(struct lane));
}

static struct window *window_of(const struct batch *batch, uint32_t window)
{
    return element(batch->windows, window, sizeof(struct window));
}

static bool describes_window(const struct sample *sample)
{
    return sample->key.kind >= COUNT_COST;
}

static void note_window(Estimator *estimator, struct batch *batch, const struct sample *sample)
{
    const struct count *count = &sample->count;

    if (sample->key.kind == COUNT_CPU) {
        lane_of(batch, &sample->key)->cpu_ns += (double)count->bytes;
    } else if (sample->key.kind == COUNT_COST) {
        lane_of(batch, &sample->key)->cost_ns += (double)count->bytes;
        lane_of(batch, &sample->key)->traps += (double)count->calls;
    } else {
        estimator->unspoken_ns += (double)count->bytes;
        if (sample->key.what)
            window_of(batch, sample->key.window)->stands_for =
                (double)count->calls / (double)sample->key.what;
    }
}

static void weigh_lanes(struct batch *batch, double trap_ns)
{
    table_each(struct lane, lane, batch->lanes) {
        struct window *window = window_of(batch, lane->key >> 32);
        double cpu_ns = lane->cpu_ns * window->stands_for;
        double own_ns = fmax(lane->cpu_ns - lane->cost_ns, 1);
        // With too few traps the lane's edges decide its gap, so one more call's worth is assumed.
        struct gap gap = estimate_gap((own_ns + trap_ns) / (lane->traps + 1), trap_ns);
        double traps = lane->traps;

        batch->running_windows += !window->cpu_ns && cpu_ns;
        window->cpu_ns += cpu_ns;
        batch->weighted_cpu_ns += cpu_ns;
        double seen = (own_ns + trap_ns) / (traps + 1);
        double seen_weight = cpu_ns / (traps ? fmax(own_ns, traps * SHORTEST_GAP_NS) : own_ns);
        lane->weight = seen_weight * (traps ? seen / gap.likely : 1);
        lane->low_weight = seen_weight * (traps ? seen / gap.longest : 1);
        lane->high_weight = seen_weight * (traps ? seen / gap.shortest : 1);
    }
}

static int compare_rows(const struct count_key *a, const struct count_key *b)
{
    if (a->kind != b->kind)
        return COMPARE(a->kind, b->kind);
    return a->layer != b->layer ? COMPARE(a->layer, b->layer) : COMPARE(a->what, b->what);
}

static int compare_samples(const void *left, const void *right)
{
    const struct sample *a = left, *b = right;
    int order = compare_rows(&a->key, &b->key);
    return order ? order : COMPARE(a->key.window, b->key.window);
}

enum field {
    FIELD_CALLS,
    FIELD_BYTES,
    FIELD_USABLE,
};

// The ratio estimate of one field of one row, from its samples in the order of their windows.
static struct amount rate_of(const struct batch *batch, const struct sample *first,
                             const struct sample *end, enum field field, double cpu_squares)
{
    double sum = 0, low = 0, high = 0, squares = 0, products = 0, in_window = 0;

    for (const struct sample *sample = first; sample < end; sample++) {
        const struct lane *lane = lane_of(batch, &sample->key);
        const uint64_t values[] = {sample->count.calls, sample->count.bytes, sample->usable};
        double value = (double)values[field];
        in_window += value * lane->weight;
        low += value * lane->low_weight;
        high += (value + (field == FIELD_USABLE ? (double)sample->slack : 0)) * lane->high_weight;
        if (sample + 1 == end || sample[1].key.window != sample->key.window) {
            sum += in_window;
            squares += in_window * in_window;
            products += in_window * window_of(batch, sample->key.window)->cpu_ns;
            in_window = 0;
        }
    }
    double ratio = sum / batch->weighted_cpu_ns, windows = batch->running_windows;
    double residuals = squares - 2 * ratio * products + ratio * ratio * cpu_squares;
    double variance = windows > 1 ? fmax(residuals, 0) * windows / (windows - 1) : squares / 4;
    struct amount amount = {sum, variance, fmax(sum - low, 0), fmax(high - sum, 0), true};
    return amount_scaled(amount, 1 / batch->weighted_cpu_ns);
}

static void measure_rates(Estimator *estimator, const struct batch *batch, GArray *samples)
{
    const struct sample *all = (void *)samples->data;
    double cpu_squares = 0;

    table_each(struct window, window, batch->windows)
        cpu_squares += window->cpu_ns * window->cpu_ns;
    g_array_sort(samples, compare_samples);
    g_array_set_size(estimator->rates, 0);
    estimator->has_rates = true;
    for (unsigned first = 0, end = 0; first < samples->len; first = end) {
        while (end < samples->len && !compare_rows(&all[first].key, &all[end].key))
            end++;
        struct row_rate rate = {all[first].key,
                                {rate_of(batch, all + first, all + end, FIELD_CALLS, cpu_squares),
                                 rate_of(batch, all + first, all + end, FIELD_BYTES, cpu_squares),
                                 rate_of(batch, all + first, all + end, FIELD_USABLE, cpu_squares)}};
        g_array_append_val(estimator->rates, rate);
    }
}

static void doubt(struct amount *amount)
{
    amount->variance += amount->value * amount->value / 4;
}

double estimator_settle(Estimator *estimator, double trap_ns, estimate_sink sink, void *context)
{
    g_autoptr(GHashTable) lanes = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    g_autoptr(GHashTable) windows = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    g_autoptr(GArray) ready = g_array_new(false, false, sizeof(struct sample));
    struct batch batch = {lanes, windows, 0, 0};
    unsigned kept = 0;

    array_each(struct sample, sample, estimator->samples) {
        if (sample->key.window > estimator->closed)
            g_array_index(estimator->samples, struct sample, kept++) = *sample;
        else if (describes_window(sample))
            note_window(estimator, &batch, sample);
        else
            g_array_append_val(ready, *sample);
    }
    g_array_set_size(estimator->samples, kept);

    weigh_lanes(&batch, trap_ns);
    bool is_fresh = batch.weighted_cpu_ns > 0;
    if (is_fresh)
        measure_rates(estimator, &batch, ready);
    if (estimator->unspoken_ns <= 0)
        return 0;
    // Even a total of no calls is an estimate now.
    struct amount none = {.estimated = true};
    sink(&(struct count_key){.kind = COUNT_TOTAL}, &(struct tally){none, none, none}, context);
    if (!estimator->has_rates)
        return estimator->unspoken_ns;

    array_each(struct row_rate, rate, estimator->rates) {
        struct tally tally = tally_scaled(&rate->tally, estimator->unspoken_ns);
        if (!is_fresh) {
            doubt(&tally.calls);
            doubt(&tally.bytes);
            doubt(&tally.usable);
        }
        sink(&rate->row, &tally, context);
    }
    estimator->unspoken_ns = 0;
    return 0;
}
