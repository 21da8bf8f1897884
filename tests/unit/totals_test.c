// What weeks of `serve` do to its totals, and how instances share a budget.
#include "base/scope.h"
#include "base/text.h"
#include "patch/claims.h"
#include "profile/totals.h"

#include "tests/unit/unit.h"

static Profile *period_of(double seconds)
{
    Profile *period = profile_new((struct measures){.stacks = true});
    period->seconds = seconds;
    return period;
}

static struct process *add_process(Profile *period, int container, double calls)
{
    g_autofree char *name = g_strdup_printf("pod-%d", container);
    struct process *process = process_new(
        &(struct about){.id = 1, .comm = text_name("app"), .container = text_name(name), .rss = 9});

    process->total.calls = amount_exact(calls);
    g_ptr_array_add(period->processes, process);
    return process;
}

static void add_period(Totals *totals, double seconds, int first, int count)
{
    g_autoptr(Profile) period = period_of(seconds);
    for (int i = 0; i < count; i++)
        add_process(period, first + i, 1);
    totals_add(totals, period);
}

static double calls_of(const Totals *totals, const char *comm, const char *container)
{
    pointers_each(struct series, series, totals->series)
        if (series->sum->about.comm == text_name(comm) &&
            series->sum->about.container == text_name(container))
            return series->sum->total.calls.value;
    return 0;
}

static void test_a_series_outlives_its_processes_by_an_hour(void **state)
{
    g_autoptr(Totals) totals = totals_new((struct measures){});

    add_period(totals, 5, 0, 2);
    add_period(totals, 3500, 0, 1);
    add_period(totals, 5, 0, 2);
    assert_int_equal(calls_of(totals, "app", "pod-1"), 2);
    add_period(totals, 3700, 0, 1);
    assert_int_equal(totals->series->len, 1);
    assert_int_equal(calls_of(totals, "app", "pod-0"), 4);
}

static void test_a_crowd_goes_to_one_series_until_there_is_room(void **state)
{
    g_autoptr(Totals) totals = totals_new((struct measures){});

    add_period(totals, 5, 0, 1500);
    assert_int_equal(totals->series->len, MOST_SERIES + 1);
    assert_int_equal(calls_of(totals, OTHER_SERIES, nullptr), 1500 - MOST_SERIES);
    add_period(totals, 400, 1499, 1);
    add_period(totals, 5, 1499, 1);
    assert_int_equal(calls_of(totals, OTHER_SERIES, nullptr), 1500 - MOST_SERIES + 1);
    assert_int_equal(calls_of(totals, "app", "pod-1499"), 1);
    assert_int_equal(totals->profile->processes->len, 2);
}

static void test_light_stacks_give_way_and_are_counted(void **state)
{
    g_autoptr(Totals) totals = totals_new((struct measures){});
    const int each = MOST_TOTAL_STACKS / 2;
    double kept = 0;

    for (int round = 0; round < 3; round++) {
        g_autoptr(Profile) period = period_of(5);
        struct process *process = add_process(period, 0, each);
        for (int i = 0; i < each; i++)
            rows_get(process->stacks, LAYER_GLIBC, round * each + i)->tally =
                (struct tally){.calls = amount_exact(1), .bytes = amount_exact(i ? 10 : 1000)};
        process->heap = g_new0(struct heap, 1);
        rows_get(process->stacks, LAYER_MUSL, 0)->holding =
            g_memdup2(&(struct holding){.bytes = amount_exact(1)}, sizeof(struct holding));
        totals_add(totals, period);
    }
    const struct process *sum = totals->profile->processes->pdata[0];
    assert_in_range(g_hash_table_size(sum->stacks), each, MOST_TOTAL_STACKS);
    table_each(struct row, row, sum->stacks)
        kept += row->tally.calls.value;
    assert_int_equal(kept + sum->lost[LOSS_STACK_TABLE_FULL].value, 3 * each);
    for (int round = 0; round < 3; round++)
        assert_int_equal(rows_get(sum->stacks, LAYER_GLIBC, round * each)->tally.bytes.value, 1000);
    assert_non_null(rows_get(sum->stacks, LAYER_MUSL, 0)->holding);
}

static void test_readings_cover_a_whole_month(void **state)
{
    g_autoptr(Totals) totals = totals_new((struct measures){});
    g_autoptr(Profile) period = period_of(60);
    const int64_t step = 60LL * G_USEC_PER_SEC, month = step * 60 * 24 * 30;
    int64_t last = 0;

    add_process(period, 0, 1);
    for (period->timestamp_us = 0; period->timestamp_us <= month; period->timestamp_us += step)
        totals_add(totals, period);
    const struct process *sum = totals->profile->processes->pdata[0];
    assert_in_range(sum->readings->len, 100, 1024);
    array_each(struct rss_reading, reading, sum->readings) {
        assert_in_range(reading->timestamp_us - last, 0, month / 50);
        last = reading->timestamp_us;
    }
    assert_int_equal(last, month);
}

static void test_who_yields(void **state)
{
    auto_fd serve = claims_open();
    auto_fd other = claims_open();
    uint32_t process = getpid();

    claim_take(serve, CLAIM_HOT_YIELDING, process);
    assert_float_equal(claims_share(serve, CLAIM_HOT_YIELDING, process), 1, 0);
    assert_false(claims_demand_pause(other, CLAIM_HOT, process));
    assert_true(claims_demand_pause(other, CLAIM_HOT_YIELDING, process));
    assert_float_equal(claims_share(other, CLAIM_HOT_YIELDING, process), 0.5, 1e-6);

    claim_take(other, CLAIM_HOT, process);
    assert_true(claims_demand_pause(serve, CLAIM_HOT_YIELDING, process));
    assert_float_equal(claims_share(serve, CLAIM_HOT_YIELDING, process), 0.125, 1e-6);
    assert_float_equal(claims_share(other, CLAIM_HOT, process), 0.875, 1e-6);
}

UNIT_MAIN(cmocka_unit_test(test_a_series_outlives_its_processes_by_an_hour),
          cmocka_unit_test(test_a_crowd_goes_to_one_series_until_there_is_room),
          cmocka_unit_test(test_light_stacks_give_way_and_are_counted),
          cmocka_unit_test(test_readings_cover_a_whole_month), cmocka_unit_test(test_who_yields))
