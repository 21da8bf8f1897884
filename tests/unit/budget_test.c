// Runs the scheduler and the estimator against a simulated process and clock.
#include "budget/estimate.h"
#include "budget/gap.h"
#include "budget/schedule.h"
#include "include/process.h"

#include "tests/unit/unit.h"

#include <glib.h>
#include <math.h>

#define TRAP_NS 600.0
#define HIT_NS 700.0
#define RESTART_NS 57.0 // what the model expects a loop to lose after a trap
#define RATE 0.0136
#define RUN (10 * SECOND)

// Threads that never sleep. Each has a time between its calls, which may change with the time.
struct simulation {
    int threads;
    double (*gap_ns)(int thread, int64_t now);
    double truth[2];
    struct amount calls[2];
    int64_t spent, dearest_window;
};

static void add(Estimator *estimator, uint32_t window, uint32_t lane, enum count_kind kind,
                uint64_t what, double calls, double bytes)
{
    struct sample sample = {
        {what, 1, window, lane, kind, 0}, {llround(calls), llround(bytes)}, 0, 0};
    estimator_add(estimator, &sample);
}

static void book(const struct count_key *row, const struct tally *tally, void *context)
{
    struct simulation *simulation = context;
    if (row->kind == COUNT_SIZE)
        amount_add(&simulation->calls[row->what], tally->calls);
}

static void run_free(struct simulation *simulation, int64_t from, int64_t to)
{
    for (int64_t now = from; now < to; now += MILLISECOND)
        for (int thread = 0; thread < simulation->threads; thread++)
            simulation->truth[thread] +=
                (double)MIN(MILLISECOND, to - now) / simulation->gap_ns(thread, now);
}

// Returns the window's cost, and shortens it if that reaches the limit.
static double run_window(struct simulation *simulation, Estimator *estimator, uint32_t window,
                         int64_t now, int64_t *length)
{
    double traps_per_ns = 0;

    for (int thread = 0; thread < simulation->threads; thread++)
        traps_per_ns += 1 / (simulation->gap_ns(thread, now) + HIT_NS + RESTART_NS);
    *length = (int64_t)fmin((double)*length, WINDOW_COST_LIMIT / HIT_NS / traps_per_ns);
    for (int thread = 0; thread < simulation->threads; thread++) {
        double traps =
            round((double)*length / (simulation->gap_ns(thread, now) + HIT_NS + RESTART_NS));
        simulation->truth[thread] += traps;
        add(estimator, window, thread, COUNT_CPU, 0, 0, (double)*length);
        add(estimator, window, thread, COUNT_COST, 0, traps, traps * HIT_NS);
        add(estimator, window, thread, COUNT_SIZE, thread, traps, 0);
    }
    return traps_per_ns * (double)*length * HIT_NS;
}

static void simulate(struct simulation *simulation, GRand *random)
{
    Estimator *estimator = estimator_new();
    struct meter_reading reading = {0, RESERVE_NS, 0};
    struct schedule schedule;
    int64_t next = 0, settled = 0;

    schedule_start(&schedule, RATE, reading);
    for (uint32_t window = 1; reading.now < RUN; window++) {
        int64_t closed = reading.now;
        run_free(simulation, closed, next);
        reading.now = next;
        int64_t length = schedule_opened(&schedule, reading) - next;
        int64_t cost = (int64_t)run_window(simulation, estimator, window, next, &length);
        reading = (struct meter_reading){next + length, RESERVE_NS, reading.spent + cost};
        simulation->dearest_window = MAX(simulation->dearest_window, cost);
        double period = (double)(reading.now - closed);
        add(estimator, window, 0, COUNT_PERIOD, length, period,
            period * simulation->threads - (double)cost);
        next = schedule_closed(&schedule, reading, g_rand_double(random));
        if (reading.now - settled > SECOND / 2 || reading.now >= RUN) {
            assert_true(
                estimator_settle(estimator, (struct trap){.ns = TRAP_NS}, book, simulation) == 0);
            settled = reading.now;
        }
    }
    simulation->spent = reading.spent;
    estimator_free(estimator);
}

static void check(int threads, double (*gap_ns)(int, int64_t), double tolerance)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    double ratios[2] = {};
    int held = 0, runs = 50;

    for (int run = 0; run < runs; run++) {
        struct simulation simulation = {.threads = threads, .gap_ns = gap_ns};
        simulate(&simulation, random);
        assert_in_range(simulation.spent, 0.5 * RATE * RUN, 0.016 * RUN);
        assert_true(simulation.dearest_window <= WINDOW_COST_LIMIT);
        for (int thread = 0; thread < threads; thread++) {
            struct amount calls = simulation.calls[thread];
            ratios[thread] += calls.value / simulation.truth[thread] / runs;
            held += amount_low(calls) <= simulation.truth[thread] &&
                    simulation.truth[thread] <= amount_high(calls);
        }
    }
    for (int thread = 0; thread < threads; thread++)
        assert_float_equal(ratios[thread], 1, tolerance);
    assert_true(held >= 0.9 * runs * threads);
}

static double steady(int thread, int64_t now)
{
    return 400;
}

// Pooling the windows would put this at a quarter of the truth.
static double in_phases(int thread, int64_t now)
{
    return now / (70 * MILLISECOND) % 2 ? 300 : 20000;
}

// So would sharing the CPU time out between the threads.
static double hot_beside_slow(int thread, int64_t now)
{
    return thread ? 5000 : 250;
}

static void estimates_are_unbiased_within_the_budget(void **state)
{
    check(1, steady, 0.03);
    check(1, in_phases, 0.06);
    check(2, hot_beside_slow, 0.03);
}

static void bursts_are_scaled_by_sleeps(void **state)
{
    Estimator *estimator = estimator_new();
    struct simulation simulation = {};

    // 100 calls, 5 ns apart, each millisecond. A window of 4 ms every 20.
    for (uint32_t window = 1; window <= 25; window++) {
        add(estimator, window, 7, COUNT_CPU, 0, 4, 400 * (HIT_NS + RESTART_NS + 5));
        add(estimator, window, 7, COUNT_COST, 0, 400, 400 * HIT_NS);
        add(estimator, window, 7, COUNT_SIZE, 0, 400, 0);
        add(estimator, window, 20, COUNT_PERIOD, 4 * MILLISECOND, 20 * MILLISECOND, 50000);
    }
    estimator_settle(estimator, (struct trap){.ns = TRAP_NS}, book, &simulation);
    assert_float_equal(simulation.calls[0].value, 50000, 500);
    estimator_free(estimator);
}

static void time_that_no_window_saw_is_told(void **state)
{
    Estimator *estimator = estimator_new();
    struct simulation simulation = {};

    add(estimator, 1, 0, COUNT_PERIOD, 0, 5 * MILLISECOND, 3 * MILLISECOND);
    assert_true(estimator_settle(estimator, (struct trap){.ns = TRAP_NS}, book, &simulation) ==
                3 * MILLISECOND);
    estimator_free(estimator);
}

static void a_quiet_process_becomes_calm(void **state)
{
    struct meter_reading reading = {0, ALLOWANCE_NS, 0};
    struct schedule schedule;

    schedule_start(&schedule, RATE, reading);
    while (!schedule_is_calm(&schedule)) {
        reading.now = schedule_opened(&schedule, reading);
        reading.now = schedule_closed(&schedule, reading, 0.5);
        assert_true(reading.now < 3 * SECOND);
    }
    assert_true(reading.now >= SECOND);
}

static void a_gap_lies_within_its_bounds(void **state)
{
    for (int between = 0; between < 100000; between = between * 2 + 7) {
        for (int varied = 0; varied <= 100; varied += 25) {
            struct gap gap = gap_without_probes(
                (struct seen){100 * (between + HIT_NS), 100 * HIT_NS, 100, varied}, TRAP_NS);
            assert_true(gap.shortest > 0 && gap.shortest <= gap.likely && gap.likely < gap.longest);
        }
    }
}

static void a_stalled_hit_does_not_outweigh_other_windows(void **state)
{
    struct simulation simulation = {};
    Estimator *estimator = estimator_new();
    const double period = 25 * MILLISECOND, traps = 200,
                 length = traps * (HIT_NS + RESTART_NS + 1000);

    for (uint32_t window = 1; window <= 20; window++) {
        bool stalls = window == 7;
        double took = stalls ? period / 2 : length, calls = stalls ? 1 : traps;
        add(estimator, window, 0, COUNT_CPU, 0, 0, took);
        add(estimator, window, 0, COUNT_COST, 0, calls, stalls ? took : traps * HIT_NS);
        add(estimator, window, 0, COUNT_SIZE, stalls, calls, 0);
        add(estimator, window, 0, COUNT_PERIOD, (uint64_t)took, period, period);
    }
    estimator_settle(estimator, (struct trap){.ns = TRAP_NS}, book, &simulation);
    estimator_free(estimator);
    assert_true(simulation.calls[1].value < 0.01 * simulation.calls[0].value);
}

// It may be all that a period has, and is then spread over the whole period.
static void one_stalled_hit_is_no_sign_of_a_tight_loop(void **state)
{
    struct seen stalled = {MILLISECOND, MILLISECOND, 1, 0};
    struct gap gap = gap_without_probes(seen_without_stalls(stalled, TRAP_NS), TRAP_NS);

    assert_true(gap.likely > TRAP_NS / 2 && gap.shortest < TRAP_NS / 100);
}

static void the_interval_covers_another_tracers_return_probe(void **state)
{
    struct simulation simulation = {};
    Estimator *estimator = estimator_new();
    const double period = 25 * MILLISECOND, gap = 50, traps = 200,
                 length = traps * (HIT_NS + TRAP_NS + RESTART_NS + gap);

    for (uint32_t window = 1; window <= 20; window++) {
        add(estimator, window, 0, COUNT_CPU, 0, 0, length);
        add(estimator, window, 0, COUNT_COST, COST_DOUBTFUL, traps, traps * HIT_NS);
        add(estimator, window, 0, COUNT_SIZE, 0, traps, 0);
        add(estimator, window, 0, COUNT_PERIOD, (uint64_t)length, period, period);
    }
    estimator_settle(estimator, (struct trap){TRAP_NS, 2 * TRAP_NS}, book, &simulation);
    estimator_free(estimator);
    assert_in_range(20 * period / gap, amount_low(simulation.calls[0]),
                    amount_high(simulation.calls[0]));
}

static void rates_from_long_ago_are_not_used(void **state)
{
    struct simulation simulation = {};
    struct trap trap = {.ns = TRAP_NS};
    Estimator *estimator = estimator_new();

    add(estimator, 1, 0, COUNT_CPU, 0, 0, MILLISECOND);
    add(estimator, 1, 0, COUNT_COST, 0, 100, 100 * HIT_NS);
    add(estimator, 1, 0, COUNT_SIZE, 0, 100, 0);
    add(estimator, 1, 0, COUNT_PERIOD, MILLISECOND, 25 * MILLISECOND, 25 * MILLISECOND);
    for (int settles = 0; settles < 240; settles++)
        assert_true(estimator_settle(estimator, trap, book, &simulation) == 0);
    add(estimator, 2, 0, COUNT_PERIOD, 0, 5 * MILLISECOND, 3 * MILLISECOND);
    assert_true(estimator_settle(estimator, trap, book, &simulation) == 3 * MILLISECOND);
    estimator_free(estimator);
}

UNIT_MAIN(cmocka_unit_test(rates_from_long_ago_are_not_used),
          cmocka_unit_test(the_interval_covers_another_tracers_return_probe),
          cmocka_unit_test(one_stalled_hit_is_no_sign_of_a_tight_loop),
          cmocka_unit_test(a_stalled_hit_does_not_outweigh_other_windows),
          cmocka_unit_test(estimates_are_unbiased_within_the_budget),
          cmocka_unit_test(bursts_are_scaled_by_sleeps),
          cmocka_unit_test(time_that_no_window_saw_is_told),
          cmocka_unit_test(a_quiet_process_becomes_calm),
          cmocka_unit_test(a_gap_lies_within_its_bounds))
