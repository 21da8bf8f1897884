// Judges simulated sites, as the kernel's tables would show them.
#include "profile/thinning.h"
#include "profile/trend.h"

#include <glib.h>
#include <math.h>

#include "unit.h"

#define SECONDS 60.0
#define NEVER_FREED 1e9
#define SEEDS 200

struct trial {
    struct holding holding;
    GRand *random;
    double interval; // of the sampler, or 0
};

// Times are shares of the watch.
static void add_block(struct trial *trial, double size, double born, double freed)
{
    struct holding *holding = &trial->holding;
    double chance = trial->interval ? -expm1(-size / trial->interval) : 1;

    if (born >= 1 || g_rand_double(trial->random) >= chance)
        return;
    struct tally sample = sample_tally(size, size / chance);
    amount_add(&holding->allocated_bytes, sample.bytes);
    for (int step = 0; step < HOLDING_STEPS; step++)
        if (born * HOLDING_STEPS <= step + 1 && freed * HOLDING_STEPS > step + 1)
            holding->history[step] += (float)sample.bytes.value;
    if (freed <= 1)
        return;
    amount_add(&holding->blocks, sample.calls);
    amount_add(&holding->bytes, sample.bytes);
    holding->born[(int)(born * HOLDING_STEPS)] += (float)sample.bytes.value;
}

static double any(struct trial *trial, double low, double high)
{
    return g_rand_double_range(trial->random, low, high);
}

static void scatter(struct trial *trial, int count, double from, double until, double life)
{
    for (int i = 0; i < count; i++) {
        double born = any(trial, from, until);
        add_block(trial, 1000, born, born + life);
    }
}

static void leak(struct trial *trial)
{
    scatter(trial, 6000, 0, 1, NEVER_FREED);
}

static void slow_leak(struct trial *trial)
{
    for (int i = 0; i < 8; i++)
        add_block(trial, 1 << 20, (i + any(trial, 0.2, 0.8)) / 8, NEVER_FREED);
}

static void late_leak(struct trial *trial)
{
    scatter(trial, 6000, 0.6, 1, NEVER_FREED);
}

static void leak_after_start_up(struct trial *trial)
{
    scatter(trial, 20000, 0, 0.1, NEVER_FREED);
    leak(trial);
}

static void leak_among_temporaries(struct trial *trial)
{
    scatter(trial, 20000, 0, 1, 0.001);
    leak(trial);
}

static void backlog(struct trial *trial)
{
    for (int i = 0; i < 20000; i++)
        add_block(trial, 1000, i / 20000.0, i / 10000.0);
}

static void doubling_buffer(struct trial *trial)
{
    double last = any(trial, 0.55, 0.99);
    for (int i = 0; i < 12; i++)
        add_block(trial, ldexp(64 << 20, -i), ldexp(last, -i),
                  i ? ldexp(last, 1 - i) : NEVER_FREED);
}

static void filled_cache(struct trial *trial)
{
    scatter(trial, 6000, 0, any(trial, 0.05, 0.7), NEVER_FREED);
}

static void turning_cache(struct trial *trial)
{
    scatter(trial, 20000, 0, 1, any(trial, 0.03, 0.4));
}

static void cache_with_random_eviction(struct trial *trial)
{
    for (int i = 0; i < 20000; i++) {
        double born = any(trial, 0, 1);
        add_block(trial, 1000, born, born - 0.08 * log(any(trial, 1e-9, 1)));
    }
}

static void one_time_buffers(struct trial *trial)
{
    for (int i = 0; i < 3; i++)
        add_block(trial, 1 << 20, any(trial, 0, 1), NEVER_FREED);
}

static void sawtooth(struct trial *trial)
{
    double tooth = any(trial, 0.08, 0.5);
    for (int i = 0; i < 6000; i++)
        add_block(trial, 1000, i / 6000.0, (floor(i / 6000.0 / tooth) + 1) * tooth);
}

// Each holds a different number of blocks, all at once.
static void batches(struct trial *trial)
{
    for (int batch = 0; batch < 50; batch++)
        for (int i = (int)any(trial, 1, 400); i--;)
            add_block(trial, 1000, batch / 50.0 + 0.001, (batch + 1) / 50.0 + 0.001);
}

static void temporaries(struct trial *trial)
{
    scatter(trial, 6000, 0, 1, 1e-5);
}

static struct holding judge(void (*site)(struct trial *), int seed, double interval,
                            bool has_history)
{
    struct trial trial = {.random = g_rand_new_with_seed(seed), .interval = interval};

    site(&trial);
    g_rand_free(trial.random);
    trial.holding.verdict =
        trend_judge(&trial.holding, &(struct heap){.seconds = SECONDS, .has_history = has_history});
    return trial.holding;
}

static int percent_judged(void (*site)(struct trial *), enum trend trend, double interval,
                          bool has_history)
{
    int count = 0;
    for (int seed = 0; seed < SEEDS; seed++)
        count += judge(site, seed, interval, has_history).verdict.trend == trend;
    return 100 * count / SEEDS;
}

#define SITE(function) #function, function

static void test_sites_exact_and_sampled(void **state)
{
    static const struct {
        const char *name;
        void (*site)(struct trial *);
        enum trend trend;
        int least_exact, most_exact, least_sampled, most_sampled; // percent of the seeds
    } cases[] = {
        {SITE(leak), TREND_GROWING, 100, 100, 98, 100},
        {SITE(slow_leak), TREND_GROWING, 100, 100, 100, 100},
        {SITE(late_leak), TREND_GROWING, 100, 100, 98, 100},
        {SITE(leak_after_start_up), TREND_GROWING, 100, 100, 98, 100},
        {SITE(leak_among_temporaries), TREND_GROWING, 100, 100, 98, 100},
        {SITE(backlog), TREND_GROWING, 100, 100, 70, 100},
        {SITE(doubling_buffer), TREND_GROWING, 100, 100, 100, 100},
        {SITE(filled_cache), TREND_PLATEAU, 100, 100, 98, 100},
        {SITE(turning_cache), TREND_PLATEAU, 99, 100, 95, 100},
        {SITE(cache_with_random_eviction), TREND_PLATEAU, 99, 100, 95, 100},
        {SITE(one_time_buffers), TREND_PLATEAU, 100, 100, 100, 100},
        {SITE(sawtooth), TREND_GROWING, 0, 1, 0, 1},
        {SITE(batches), TREND_GROWING, 0, 0, 0, 1},
        {SITE(temporaries), TREND_CHURN, 100, 100, 100, 100},
    };
    int failures = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        int exact = percent_judged(cases[i].site, cases[i].trend, 0, true);
        int sampled = percent_judged(cases[i].site, cases[i].trend, 64 << 10, true);
        if (exact >= cases[i].least_exact && exact <= cases[i].most_exact &&
            sampled >= cases[i].least_sampled && sampled <= cases[i].most_sampled)
            continue;
        print_error("%s is %s in %d%%, and in %d%% when sampled\n", cases[i].name,
                    trend_name(cases[i].trend), exact, sampled);
        failures++;
    }
    assert_int_equal(failures, 0);
}

static void test_older_changes_no_trend(void **state)
{
    void (*sites[])(struct trial *) = {turning_cache, cache_with_random_eviction, filled_cache,
                                       doubling_buffer};

    for (size_t i = 0; i < G_N_ELEMENTS(sites); i++) {
        for (int seed = 0; seed < SEEDS / 10; seed++) {
            struct holding holding = judge(sites[i], seed, 0, true);
            holding.young_blocks = holding.blocks.value;
            holding.blocks = holding.bytes = amount_exact(0);
            struct heap heap = {.seconds = SECONDS, .has_history = true};
            assert_int_equal(trend_judge(&holding, &heap).trend, holding.verdict.trend);
        }
    }
}

static void test_ages_alone(void **state)
{
    assert_int_equal(percent_judged(leak, TREND_GROWING, 0, false), 100);
    assert_int_equal(percent_judged(filled_cache, TREND_PLATEAU, 0, false), 100);
    assert_int_equal(percent_judged(one_time_buffers, TREND_PLATEAU, 0, false), 100);
    assert_int_equal(percent_judged(turning_cache, TREND_GROWING, 0, false), 0);
    assert_int_equal(percent_judged(temporaries, TREND_CHURN, 0, false), 100);
}

static void test_the_interval_of_a_rate_holds_the_truth(void **state)
{
    for (int has_history = 0; has_history < 2; has_history++) {
        int held = 0;
        for (int seed = 0; seed < SEEDS; seed++) {
            struct amount rate = judge(leak, seed, 16 << 10, has_history).verdict.rate;
            held += amount_low(rate) <= 6e6 && amount_high(rate) >= 6e6;
        }
        assert_in_range(100 * held / SEEDS, 84, 97);
    }
}

static void test_a_leak_with_few_samples_does_not_pass_for_a_plateau(void **state)
{
    int passed = 0;

    for (int seed = 0; seed < SEEDS; seed++) {
        struct holding thin = judge(leak, seed, 1 << 20, true);
        struct holding cache = judge(filled_cache, seed, 64 << 10, true);
        struct holding buffers = judge(one_time_buffers, seed, 64 << 10, true);
        passed += thin.verdict.trend == TREND_PLATEAU && !trend_is_unclear(&thin);
        assert_false(trend_is_unclear(&cache) || trend_is_unclear(&buffers));
    }
    assert_in_range(percent_judged(leak, TREND_PLATEAU, 1 << 20, true), 30, 100);
    assert_int_equal(passed, 0);
}

static void test_survivors(void **state)
{
    struct verdict kept = judge(leak, 1, 0, true).verdict,
                   replaced = judge(turning_cache, 1, 0, true).verdict;

    assert_true(kept.has_surviving && kept.surviving.value == 1 && !kept.surviving.estimated);
    assert_true(replaced.has_surviving && replaced.surviving.value == 0);
    assert_false(judge(late_leak, 1, 0, true).verdict.has_surviving);
    assert_false(judge(leak, 1, 0, false).verdict.has_surviving);
}

UNIT_MAIN(cmocka_unit_test(test_sites_exact_and_sampled), cmocka_unit_test(test_ages_alone),
          cmocka_unit_test(test_older_changes_no_trend),
          cmocka_unit_test(test_the_interval_of_a_rate_holds_the_truth),
          cmocka_unit_test(test_a_leak_with_few_samples_does_not_pass_for_a_plateau),
          cmocka_unit_test(test_survivors))
