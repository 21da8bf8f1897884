// A window slows a hot thread many times over, so counts cannot be scaled by the clock. They are
// scaled by a measure of progress that the kernel counts all the time, windows or not:
//
// - CPU time. Each thread in each window gives a rate: its calls over the CPU time that it would
//   have needed with no probes. The rates are averaged by the CPU time that each stands for.
// - Sleeps, for a program that calls in short dense bursts. The time between such calls cannot be
//   measured, but a window holds whole bursts, and each ends in a sleep.
#include "budget/estimate.h"

#include "base/scope.h"
#include "budget/gap.h"
#include "budget/schedule.h"

#include <math.h>

#define SLEEPS_MOST_DILATION 0.35
#define SLEEPS_LEAST 4
#define SLEEPS_MOST_CUT_SHORT 0.25 // of the traps, in windows that overran
#define STALE_DOUBT 0.5            // of a rate from one window, or from an earlier period
// A minute or less. Rates must not outlast the stacks that they name.
#define MOST_IDLE_SETTLES 120

enum basis {
    BY_CPU,
    BY_SLEEPS,
    BASES,
};

// One thread in one window.
struct lane {
    uint64_t key; // window and thread
    struct seen seen;
    double sleeps, doubtful_traps;
    double weight, low_weight, high_weight; // of each of its calls
};

struct window {
    uint64_t key;
    double length_ns;
    double stands_for; // times its own length
    double cost_ns;
    double progress; // in the batch's basis, times `stands_for`
};

// The closed windows that are being settled.
struct batch {
    GHashTable *lanes, *windows;
    enum basis basis;
    double progress;
    double active_windows; // that saw any progress
};

// What a row gets for each unit of progress.
struct row_rate {
    struct count_key row;
    struct tally tally;
};

struct estimator {
    GArray *samples;
    uint32_t closed;        // the last window that has
    double unspoken[BASES]; // progress that has not been estimated yet
    GArray *rates;          // struct row_rate, from the last windows that saw progress; or null
    enum basis basis;
    double call_rate;      // what one call in those windows gives a row for each unit of progress
    double call_worth;     // the most that it has given, since that was last taken
    unsigned idle_settles; // in a row, with nothing to estimate
};

Estimator *estimator_new(void)
{
    Estimator *estimator = g_new0(Estimator, 1);
    estimator->samples = g_array_new(false, false, sizeof(struct sample));
    return estimator;
}

void estimator_free(Estimator *estimator)
{
    if (!estimator)
        return;
    g_array_unref(estimator->samples);
    g_clear_pointer(&estimator->rates, g_array_unref);
    g_free(estimator);
}

void estimator_add(Estimator *estimator, const struct sample *sample)
{
    g_array_append_val(estimator->samples, *sample);
    if (sample->key.kind == COUNT_PERIOD)
        estimator->closed = MAX(estimator->closed, sample->key.window);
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

static struct lane *lane_of(const struct batch *batch, const struct count_key *key)
{
    return element(batch->lanes, (uint64_t)key->window << 32 | key->lane, sizeof(struct lane));
}

static struct window *window_of(const struct batch *batch, uint32_t window)
{
    return element(batch->windows, window, sizeof(struct window));
}

static void note_window(Estimator *estimator, struct batch *batch, const struct sample *sample)
{
    struct window *window = window_of(batch, sample->key.window);
    double calls = (double)sample->count.calls, bytes = (double)sample->count.bytes;

    if (sample->key.kind == COUNT_PERIOD) {
        estimator->unspoken[BY_CPU] += bytes;
        estimator->unspoken[BY_SLEEPS] += sample->key.lane;
        window->length_ns = (double)sample->key.what;
        window->stands_for = sample->key.what ? calls / window->length_ns : 0;
        return;
    }
    struct lane *lane = lane_of(batch, &sample->key);
    if (sample->key.kind == COUNT_CPU) {
        lane->seen.cpu_ns += bytes;
        lane->sleeps += calls;
    } else {
        lane->seen.cost_ns += bytes;
        lane->seen.traps += calls;
        lane->seen.varied_traps += sample->key.what & COST_VARIED ? calls : 0;
        lane->doubtful_traps += sample->key.what & COST_DOUBTFUL ? calls : 0;
        window->cost_ns += bytes;
    }
}

// The share of the windows' time that went on traps, or 1 if sleeps cannot serve as the basis.
static double dilation_by_sleeps(const struct batch *batch, double trap_ns)
{
    struct seen all = {};
    double sleeps = 0, length_ns = 0, overrun_ns = 0;

    table_each(struct lane, lane, batch->lanes) {
        all =
            (struct seen){all.cpu_ns + lane->seen.cpu_ns, all.cost_ns + lane->seen.cost_ns,
                          all.traps + lane->seen.traps, all.varied_traps + lane->seen.varied_traps};
        sleeps += lane->seen.traps ? lane->sleeps : 0;
    }
    table_each(struct window, window, batch->windows) {
        length_ns += window->length_ns;
        overrun_ns += window->cost_ns >= WINDOW_COST_LIMIT ? window->cost_ns : 0;
    }
    if (sleeps < SLEEPS_LEAST || all.cost_ns >= SLEEPS_MOST_DILATION * length_ns ||
        overrun_ns > SLEEPS_MOST_CUT_SHORT * all.cost_ns)
        return 1;
    struct gap gap = gap_without_probes(all, trap_ns);
    double dilation = all.cost_ns / length_ns;
    return dilation < gap.likely / gap.shortest - 1 ? dilation : 1;
}

static double weigh_by_cpu(struct lane *lane, const struct window *window, struct trap trap)
{
    lane->seen = seen_without_stalls(lane->seen, trap.ns);
    double progress = lane->seen.cpu_ns * window->stands_for;

    if (lane->seen.traps) {
        struct gap gap = gap_without_probes(lane->seen, trap.ns);

        if (lane->doubtful_traps) {
            struct seen dearer = lane->seen;
            dearer.cost_ns += lane->doubtful_traps * trap.hidden_ns;
            gap.shortest = fmin(gap.shortest, gap_without_probes(dearer, trap.ns).shortest);
        }
        lane->weight = progress / (lane->seen.traps * gap.likely);
        lane->low_weight = progress / (lane->seen.traps * gap.longest);
        lane->high_weight = progress / (lane->seen.traps * gap.shortest);
    }
    return progress;
}

// A thread that has been slowed may do more in each turn, so there is doubt in proportion.
static double weigh_by_sleeps(struct lane *lane, const struct window *window, double dilation)
{
    // The chance that the window closed on a burst, half of which it then holds
    double unfinished = window->length_ns ? fmin(1, lane->seen.cost_ns / window->length_ns) : 0;

    lane->weight = window->stands_for;
    lane->low_weight = lane->weight * (1 - dilation / 2);
    lane->high_weight = lane->weight * (1 + dilation / 2);
    return (lane->sleeps + unfinished / 2) * window->stands_for;
}

static void weigh_lanes(struct batch *batch, struct trap trap)
{
    double dilation = dilation_by_sleeps(batch, trap.ns);

    batch->basis = dilation < 1 ? BY_SLEEPS : BY_CPU;
    table_each(struct lane, lane, batch->lanes) {
        struct window *window = window_of(batch, lane->key >> 32);
        double progress = batch->basis == BY_SLEEPS ? weigh_by_sleeps(lane, window, dilation)
                                                    : weigh_by_cpu(lane, window, trap);
        batch->active_windows += !window->progress && progress;
        window->progress += progress;
        batch->progress += progress;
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
                             const struct sample *end, enum field field, double progress_squares)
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
            products += in_window * window_of(batch, sample->key.window)->progress;
            in_window = 0;
        }
    }
    double ratio = sum / batch->progress, windows = batch->active_windows;
    double residuals = squares - 2 * ratio * products + ratio * ratio * progress_squares;
    double variance = windows > 1 ? fmax(residuals, 0) * windows / (windows - 1)
                                  : squares * STALE_DOUBT * STALE_DOUBT;
    struct amount amount = {sum, variance, fmax(sum - low, 0), fmax(high - sum, 0), true};
    return amount_scaled(amount, 1 / batch->progress);
}

static GArray *measure_rates(const struct batch *batch, GArray *samples)
{
    GArray *rates = g_array_new(false, false, sizeof(struct row_rate));
    const struct sample *all = (void *)samples->data;
    double squares = 0;

    table_each(struct window, window, batch->windows)
        squares += window->progress * window->progress;
    g_array_sort(samples, compare_samples);
    for (unsigned first = 0, end = 0; first < samples->len; first = end) {
        while (end < samples->len && !compare_rows(&all[first].key, &all[end].key))
            end++;
        struct row_rate rate = {all[first].key,
                                {rate_of(batch, all + first, all + end, FIELD_CALLS, squares),
                                 rate_of(batch, all + first, all + end, FIELD_BYTES, squares),
                                 rate_of(batch, all + first, all + end, FIELD_USABLE, squares)}};
        g_array_append_val(rates, rate);
    }
    return rates;
}

static double mean_weight(const struct batch *batch)
{
    double weights = 0, traps = 0, stands_for = 0;

    table_each(struct lane, lane, batch->lanes) {
        weights += lane->weight * lane->seen.traps;
        traps += lane->seen.traps;
    }
    table_each(struct window, window, batch->windows)
        stands_for += window->stands_for;
    return traps ? weights / traps : stands_for / g_hash_table_size(batch->windows);
}

// Takes the samples of closed windows. Returns whether they saw any progress.
static bool update_rates(Estimator *estimator, struct trap trap)
{
    g_autoptr(GHashTable) lanes =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, nullptr);
    g_autoptr(GHashTable) windows =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, nullptr);
    g_autoptr(GArray) ready = g_array_new(false, false, sizeof(struct sample));
    struct batch batch = {.lanes = lanes, .windows = windows};
    unsigned kept = 0;

    array_each(struct sample, sample, estimator->samples) {
        if (sample->key.window > estimator->closed)
            g_array_index(estimator->samples, struct sample, kept++) = *sample;
        else if (sample->key.kind >= COUNT_COST)
            note_window(estimator, &batch, sample);
        else
            g_array_append_val(ready, *sample);
    }
    g_array_set_size(estimator->samples, kept);
    weigh_lanes(&batch, trap);
    if (batch.progress <= 0)
        return false;
    g_clear_pointer(&estimator->rates, g_array_unref);
    estimator->rates = measure_rates(&batch, ready);
    estimator->basis = batch.basis;
    estimator->call_rate = mean_weight(&batch) / batch.progress;
    return true;
}

static void doubt(struct amount *amount)
{
    amount->variance += pow(amount->value * STALE_DOUBT, 2);
}

double estimator_settle(Estimator *estimator, struct trap trap, estimate_sink sink, void *context)
{
    bool is_fresh = update_rates(estimator, trap);
    if (estimator->unspoken[BY_CPU] <= 0) {
        if (++estimator->idle_settles >= MOST_IDLE_SETTLES)
            g_clear_pointer(&estimator->rates, g_array_unref);
        return 0;
    }
    estimator->idle_settles = 0;

    // Even a total of no calls is an estimate now.
    struct amount none = {.estimated = true};
    sink(&(struct count_key){.kind = COUNT_TOTAL}, &(struct tally){none, none, none}, context);
    if (!estimator->rates)
        return estimator->unspoken[BY_CPU];
    array_each(struct row_rate, rate, estimator->rates) {
        struct tally tally = tally_scaled(&rate->tally, estimator->unspoken[estimator->basis]);
        if (!is_fresh) {
            doubt(&tally.calls);
            doubt(&tally.bytes);
            doubt(&tally.usable);
        }
        sink(&rate->row, &tally, context);
    }
    estimator->call_worth =
        fmax(estimator->call_worth, estimator->call_rate * estimator->unspoken[estimator->basis]);
    estimator->unspoken[BY_CPU] = estimator->unspoken[BY_SLEEPS] = 0;
    return 0;
}

double estimator_take_call_worth(Estimator *estimator)
{
    double worth = estimator->call_worth;
    estimator->call_worth = 0;
    return worth;
}
