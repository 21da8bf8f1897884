// What holds of an estimate whatever the windows saw. budget_test.c checks it against the truth.
#include "base/scope.h"
#include "budget/estimate.h"

#include "tests/unit/unit.h"

#include <math.h>

#define SEEDS 500
#define TRAP_NS 600.0
#define ROWS 4
#define TOTAL ROWS // its place among the results

static const uint64_t row_sizes[ROWS] = {16, 100, 4096, 1 << 30};

static uint64_t up_to(GRand *random, uint64_t most)
{
    return (uint64_t)pow((double)most + 1, g_rand_double(random)) - 1;
}

static void add(GArray *samples, struct count_key key, uint64_t calls, uint64_t bytes)
{
    g_array_append_vals(samples, &(struct sample){key, {calls, bytes}, bytes, 0}, 1);
}

// Returns the thread's CPU time, which may be less than its traps were charged.
static uint64_t add_thread(GArray *samples, GRand *random, struct count_key key, uint64_t length)
{
    uint64_t traps = 0, cpu = (uint64_t)(g_rand_double(random) * (double)length);

    for (unsigned row = 0; row < ROWS; row++) {
        uint64_t calls = g_rand_boolean(random) ? up_to(random, 300) : 0;
        if (!calls)
            continue;
        key.kind = COUNT_SIZE, key.what = row;
        add(samples, key, calls, calls * row_sizes[row]);
        key.kind = COUNT_TOTAL, key.what = 0;
        add(samples, key, calls, calls * row_sizes[row]);
        traps += calls;
    }
    key.kind = COUNT_CPU;
    add(samples, key, up_to(random, 20), cpu);
    key.kind = COUNT_COST, key.what = g_rand_boolean(random);
    add(samples, key, traps, traps * (700 + up_to(random, 3000)));
    return cpu;
}

static GArray *any_windows(GRand *random)
{
    GArray *samples = g_array_new(false, false, sizeof(struct sample));
    uint32_t windows = 1 + up_to(random, 30), threads = 1 + up_to(random, 4);

    for (uint32_t window = 1; window <= windows; window++) {
        uint64_t length = 50000 + up_to(random, 10000000), cpu = 1;
        uint64_t stands_for = 1 + up_to(random, 100);
        for (uint32_t thread = 0; thread < threads; thread++)
            cpu +=
                add_thread(samples, random, (struct count_key){.window = window, thread}, length);
        add(samples, (struct count_key){length, 0, window, up_to(random, 500), COUNT_PERIOD, 0},
            length * stands_for, cpu * stands_for);
    }
    return samples;
}

static void book(const struct count_key *row, const struct tally *tally, void *results)
{
    tally_add((struct tally *)results + (row->kind == COUNT_TOTAL ? TOTAL : row->what), tally);
}

static void estimate(const GArray *samples, struct tally results[ROWS + 1])
{
    Estimator *estimator = estimator_new();

    array_each(struct sample, sample, samples)
        estimator_add(estimator, sample);
    estimator_settle(estimator, (struct trap){.ns = TRAP_NS}, book, results);
    // With no more time gone by, this adds nothing.
    double calls = results[TOTAL].calls.value;
    estimator_settle(estimator, (struct trap){.ns = TRAP_NS}, book, results);
    assert_true(results[TOTAL].calls.value == calls);
    estimator_free(estimator);
}

#define assert_near(a, b) assert_true(fabs((a) - (b)) <= 1e-6 * fmax(a, b))

static void assert_alike(const struct tally *a, const struct tally *b)
{
    for (int row = 0; row <= TOTAL; row++) {
        assert_near(a[row].calls.value, b[row].calls.value);
        assert_near(amount_high(a[row].calls), amount_high(b[row].calls));
        assert_near(a[row].bytes.value, b[row].bytes.value);
    }
}

static void rows_are_finite_and_add_up_to_the_total(void **state)
{
    int with_calls = 0;

    EACH_SEED(random, SEEDS)
    {
        g_autoptr(GArray) samples = any_windows(random);
        struct tally results[ROWS + 1] = {}, sum = {};

        estimate(samples, results);
        for (int row = 0; row < ROWS; row++) {
            struct amount calls = results[row].calls;
            assert_true(amount_low(calls) <= calls.value && calls.value <= amount_high(calls));
            assert_true(isfinite(amount_high(calls)) && (calls.estimated || !calls.value));
            assert_near(results[row].bytes.value, calls.value * (double)row_sizes[row]);
            tally_add(&sum, &results[row]);
        }
        assert_true(results[TOTAL].calls.estimated);
        assert_near(sum.calls.value, results[TOTAL].calls.value);
        assert_near(sum.bytes.value, results[TOTAL].bytes.value);
        with_calls += sum.calls.value > 0;
    }
    assert_true(with_calls > SEEDS / 2);
}

// The kernel's tables give them in any order, and the same key in parts as the two take turns.
static void neither_order_nor_parts_matter(void **state)
{
    EACH_SEED(random, SEEDS)
    {
        g_autoptr(GArray) samples = any_windows(random);
        struct tally before[ROWS + 1] = {}, after[ROWS + 1] = {};

        estimate(samples, before);
        for (unsigned i = samples->len; i--;) {
            struct sample *sample = &g_array_index(samples, struct sample, i);
            if (sample->key.kind == COUNT_PERIOD)
                continue;
            struct count half = {sample->count.calls / 2, sample->count.bytes / 2};
            sample->count.calls -= half.calls;
            sample->usable = sample->count.bytes -= half.bytes;
            add(samples, sample->key, half.calls, half.bytes);
        }
        for (unsigned left = samples->len; left; left--) {
            unsigned chosen = g_rand_int_range(random, 0, (int)left);
            struct sample sample = g_array_index(samples, struct sample, chosen);
            g_array_append_val(g_array_remove_index(samples, chosen), sample);
        }
        estimate(samples, after);
        assert_alike(before, after);
    }
}

static void a_window_counts_only_once_it_has_closed(void **state)
{
    EACH_SEED(random, SEEDS)
    {
        g_autoptr(GArray) samples = any_windows(random);
        struct tally before[ROWS + 1] = {}, after[ROWS + 1] = {};

        estimate(samples, before);
        add_thread(samples, random, (struct count_key){.window = 1000}, 400000);
        estimate(samples, after);
        assert_alike(before, after);
    }
}

static void twice_the_progress_gives_twice_the_calls(void **state)
{
    EACH_SEED(random, SEEDS)
    {
        g_autoptr(GArray) samples = any_windows(random);
        struct tally before[ROWS + 1] = {}, after[ROWS + 1] = {};

        estimate(samples, before);
        array_each(struct sample, sample, samples)
            if (sample->key.kind == COUNT_PERIOD)
                sample->count.calls *= 2, sample->count.bytes *= 2, sample->key.lane *= 2;
        estimate(samples, after);
        for (int row = 0; row <= TOTAL; row++)
            before[row] = tally_scaled(&before[row], 2);
        assert_alike(before, after);
    }
}

UNIT_MAIN(cmocka_unit_test(rows_are_finite_and_add_up_to_the_total),
          cmocka_unit_test(neither_order_nor_parts_matter),
          cmocka_unit_test(a_window_counts_only_once_it_has_closed),
          cmocka_unit_test(twice_the_progress_gives_twice_the_calls))
