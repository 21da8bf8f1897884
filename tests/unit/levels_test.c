// Live figures through groups, sums of periods and files, top's history, the forecast and
// --fail-over.
#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"
#include "profile/arrange.h"
#include "profile/gate.h"
#include "profile/history.h"
#include "profile/merge.h"
#include "profile/outlook.h"
#include "trace/heap.h"

#include "unit.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>

#define MB 1e6

// It has leaked evenly from one stack, and its RSS has followed.
static struct process *add_leaker(Profile *profile, int pid, double bytes, double seconds)
{
    struct process *process = process_new(
        &(struct about){.id = pid, .pid = pid, .comm = text_name("shop"), .rss_growth = NAN});
    struct heap heap = {.seconds = seconds, .has_history = true};

    heap.total.blocks = amount_exact(bytes / 100);
    heap.total.bytes = heap.total.peak_bytes = heap.total.allocated_bytes = amount_exact(bytes);
    for (int step = 0; step < HOLDING_STEPS; step++) {
        heap.total.born[step] = (float)(bytes / HOLDING_STEPS);
        heap.total.history[step] = (float)(bytes / HOLDING_STEPS * (step + 1));
        heap.anonymous_rss[step] = heap.total.history[step] + (float)MB;
    }
    process->heap = g_memdup2(&heap, sizeof(heap));
    holding_merge(&rows_get(process->stacks, LAYER_GLIBC, 1)->holding, &heap.total);
    holding_merge(&rows_get(process->sizes, LAYER_GLIBC, 64)->holding, &heap.total);
    g_ptr_array_add(profile->processes, process);
    return process;
}

static Profile *new_profile(void)
{
    return profile_new((struct measures){.stacks = true, .live = true});
}

static void assert_near(double value, double expected)
{
    assert_float_equal(value, expected, expected / 50);
}

static void test_a_group_adds_rates_over_unlike_times(void **state)
{
    for (int shorter = 1; shorter <= 2; shorter++) {
        g_autoptr(Profile) profile = new_profile();
        for (int pid = 1; pid <= 2; pid++)
            add_leaker(profile, pid, 16 * MB, pid == shorter ? 30 : 60);
        profile_judge(profile);
        g_autoptr(Profile) grouped = profile_arranged(profile, GROUP_COMM, SORT_GROWTH);
        const struct process *group = grouped->processes->pdata[0];

        assert_int_equal(group->heap->growing, 2);
        assert_near(group->heap->total.bytes.value, 32 * MB);
        assert_near(rows_get(group->stacks, LAYER_GLIBC, 1)->holding->verdict.rate.value, 48 * MB);
    }
}

static void test_an_ended_member_holds_nothing_beside_a_running_one(void **state)
{
    for (int running = 0; running <= 2; running++) {
        g_autoptr(Profile) profile = new_profile();
        for (int pid = 1; pid <= 2; pid++)
            add_leaker(profile, pid, pid * MB, 60)->about.ended = pid != running;
        g_autoptr(Profile) grouped = profile_arranged(profile, GROUP_COMM, SORT_GROWTH);
        const struct process *group = grouped->processes->pdata[0];
        double expected = (running ? running : 3) * MB;

        assert_near(group->heap->total.bytes.value, expected);
        assert_near(rows_get(group->sizes, LAYER_GLIBC, 64)->holding->bytes.value, expected);
    }
}

static void test_a_group_with_workers_that_were_not_followed(void **state)
{
    for (int has_ended = 0; has_ended <= 1; has_ended++) {
        g_autoptr(Profile) profile = new_profile();
        add_leaker(profile, 1, MB, 60)->about.ended = has_ended;
        for (int pid = 2; pid <= 50; pid++) {
            struct process *worker = add_leaker(profile, pid, MB, 60);
            process_forget_levels(worker);
            worker->about.rss_growth = MB;
            notices_printf(worker->notices, "live_over_budget", "at %d calls/s", pid);
        }
        g_autoptr(Profile) grouped = profile_arranged(profile, GROUP_COMM, SORT_GROWTH);
        const struct process *group = grouped->processes->pdata[0];

        assert_int_equal(!group->heap, has_ended);
        assert_int_equal(!rows_get(group->stacks, LAYER_GLIBC, 1)->holding, has_ended);
        assert_false(process_growth(group, grouped, &(struct growth){}));
        assert_false(process_residence(group, grouped, &(struct residence){}));
        assert_near(group->about.rss_growth, 49 * MB);
        assert_int_equal(group->notices->len, 3);
    }
}

static void test_a_sum_of_periods_ends_as_its_process_did(void **state)
{
    g_autoptr(Profile) sum = new_profile();
    g_autoptr(Merger) merger = merger_new(sum, true);

    for (int i = 1; i <= 50; i++) {
        g_autoptr(Profile) period = new_profile();
        struct process *process = add_leaker(period, 1, i * MB, 60);
        process->about.ended = i >= 49;
        process->about.rss_growth = i >= 49 ? NAN : MB;
        process->total.calls = amount_exact(1);
        notices_printf(process->notices, "live_small_objects", "at %d calls/s", i);
        if (i == 50)
            process_forget_levels(process);
        merger_add(merger, period);
    }
    const struct process *process = sum->processes->pdata[0];
    assert_int_equal(process->total.calls.value, 50);
    assert_near(process->heap->total.bytes.value, 49 * MB);
    assert_true(isnan(process->about.rss_growth));
    assert_int_equal(process->notices->len, 1);
    assert_string_equal(g_array_index(process->notices, struct notice, 0).message, "at 50 calls/s");
}

static void test_only_the_latest_files_of_a_run_count(void **state)
{
    for (int is_older = 0; is_older <= 1; is_older++) {
        g_autoptr(GHashTable) seen =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
        g_autoptr(Profile) latest = new_profile();
        g_autoptr(Profile) other = new_profile();

        latest->timestamp_us = 2;
        other->timestamp_us = 2 - is_older;
        add_leaker(latest, 1, MB, 60)->about.run = text_name("run");
        for (int pid = 1; pid <= 2; pid++)
            add_leaker(other, pid, MB, 60)->about.run = text_name("run");
        profile_drop_superseded(latest, seen);
        profile_drop_superseded(other, seen);
        assert_int_equal(other->processes->len, is_older ? 0 : 1);
    }
}

static void test_a_history_keeps_the_calls_of_workers_that_have_gone(void **state)
{
    g_autoptr(History) history = history_new();
    g_autoptr(Profile) period = nullptr;

    for (int pid = 1; pid <= 100; pid++) {
        profile_free(period);
        period = new_profile();
        period->seconds = 1;
        period->lost[LOSS_PROCESS_EVENT] = amount_exact(1);
        add_leaker(period, pid, MB, 1)->total.calls = amount_exact(10);
        history_add(history, period, 0);
    }
    struct process *group = history_total(history, GROUP_COMM, (uintptr_t)text_name("shop"));
    assert_int_equal(group->total.calls.value, 1000);
    process_free(group);

    g_autoptr(Profile) saved = history_profile(history, period);
    double calls = 0;
    pointers_each(struct process, process, saved->processes)
        calls += process->total.calls.value;
    assert_int_equal(calls, 1000);
    assert_in_range(saved->processes->len, 2, 10);
    assert_int_equal(saved->seconds, 100);
    assert_int_equal(saved->lost[LOSS_PROCESS_EVENT].value, 100);
}

static void test_levels_replace_each_other_in_a_history(void **state)
{
    g_autoptr(History) history = history_new();

    for (int period = 3; period; period--) {
        g_autoptr(Profile) profile = new_profile();
        add_leaker(profile, 1, period * MB, 60)->total.calls = amount_exact(10);
        history_add(history, profile, 0);
    }
    struct process *total = history_total(history, GROUP_PROCESS, 1);
    assert_near(total->total.calls.value, 30);
    assert_near(total->heap->total.bytes.value, MB);
    assert_near(rows_get(total->sizes, LAYER_GLIBC, 64)->holding->bytes.value, MB);
    process_free(total);
}

static void test_a_job_that_has_just_started_is_no_growth_of_its_group(void **state)
{
    g_autoptr(Profile) profile = profile_new((struct measures){});
    struct process *server = add_leaker(profile, 1, MB, 1), *job = add_leaker(profile, 2, MB, 1);

    profile->seconds = server->seconds = 1;
    job->seconds = 0.05;
    server->about.rss_growth = MB;
    job->about.rss_growth = 24000 * MB;
    g_autoptr(Profile) grouped = profile_arranged(profile, GROUP_COMM, SORT_GROWTH);
    assert_near(((struct process *)grouped->processes->pdata[0])->about.rss_growth, MB);
}

static void test_workers_use_up_one_limit_together(void **state)
{
    g_autoptr(Profile) profile = new_profile();

    for (int pid = 1; pid <= 3; pid++) {
        struct about *about = &add_leaker(profile, pid, 10 * MB, 60)->about;
        about->container = text_name(pid < 3 ? "web" : "other");
        about->memory_limit = 1 << 30;
        about->memory_room = 100 * MB;
        about->has_room = true;
    }
    profile_judge(profile);
    assert_near(((struct process *)profile->processes->pdata[0])->about.seconds_to_limit.value,
                300);
    assert_near(((struct process *)profile->processes->pdata[2])->about.seconds_to_limit.value,
                600);
}

static void assert_gate(const Profile *profile, double limit, enum passage expected,
                        const char *words)
{
    g_autoptr(Gate) gate = gate_new();
    g_autoptr(GError) error = nullptr;

    gate_add(gate, profile);
    gate_add(gate, profile);
    assert_int_equal(gate_decide(gate, (uint64_t)limit, &error), expected);
    assert_true(words ? error && strstr(error->message, words) : !error);
}

static void test_the_gate_passes_only_what_is_sure(void **state)
{
    g_autoptr(Profile) profile = new_profile();

    assert_gate(profile, MB, GATE_IN_DOUBT, "no process");
    struct process *first = add_leaker(profile, 1, MB, 60),
                   *second = add_leaker(profile, 2, MB, 60);
    assert_gate(profile, 2 * MB, GATE_PASSED, nullptr);
    assert_gate(profile, 2 * MB - 1, GATE_EXCEEDED, "2000000 bytes");

    first->heap->total.bytes = (struct amount){MB, 1e10, .estimated = true};
    assert_gate(profile, 2.1 * MB, GATE_IN_DOUBT, "--exact");
    assert_gate(profile, 1.9 * MB, GATE_IN_DOUBT, "--exact");
    assert_gate(profile, 1.8 * MB, GATE_EXCEEDED, "about 2000000");
    assert_gate(profile, 2.2 * MB, GATE_PASSED, nullptr);

    first->lost[LOSS_LIVE_TABLE_FULL] = amount_exact(1);
    assert_gate(profile, 9 * MB, GATE_IN_DOUBT, "live_table_full");
    first->lost[LOSS_LIVE_TABLE_FULL] = amount_exact(0);

    g_clear_pointer(&second->heap, g_free);
    assert_gate(profile, 9 * MB, GATE_IN_DOUBT, "pid 2");
    assert_gate(profile, MB / 2, GATE_EXCEEDED, "about 1000000");

    // The same pid, in the program that it went on to run.
    add_leaker(profile, 2, MB, 60)->about.id = 3;
    assert_gate(profile, 9 * MB, GATE_PASSED, nullptr);
}

static void test_the_gate_doubts_a_process_out_of_reach(void **state)
{
    g_autoptr(Profile) profile = new_profile();

    notices_add(add_leaker(profile, 1, MB, 60)->notices, "no_access", "grant it");
    assert_gate(profile, 9 * MB, GATE_IN_DOUBT, "grant it");
}

static bool seems_freed_unseen(struct holder holder)
{
    struct live_heap *heap = heap_new(&(struct process_identity){.pid = getpid()});

    heap_set_holder(heap, &(struct holder_key){.stack = 1}, &holder);
    bool seems_so = heap_has_unseen_frees(heap);
    heap_free(heap);
    return seems_so;
}

static void test_the_last_rss_counts_however_long_the_history(void **state)
{
    struct live_heap *heap = heap_new(&(struct process_identity){.pid = getpid()});
    struct process *process = process_new(&(struct about){});
    const size_t size = 64 << 20;

    for (int step = 1; step < 1003; step++)
        heap_add_point(heap, heap->since + step * SECOND);
    char *touched =
        mmap(nullptr, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    heap_add_point(heap, heap->until = heap->since + 1003 * SECOND);
    heap_fill(heap, nullptr, process);
    assert_true(process->heap->anonymous_rss[HOLDING_STEPS - 1] >= size);
    munmap(touched, size);
    process_free(process);
    heap_free(heap);
}

static void test_a_stray_miss_is_told_from_a_copy_of_free(void **state)
{
    assert_false(seems_freed_unseen((struct holder){.allocated = 9000, .bytes = 2, .missed = 1}));
    assert_true(
        seems_freed_unseen((struct holder){.allocated = 9000, .bytes = 8800, .missed = 200}));
    assert_true(seems_freed_unseen((struct holder){.allocated = 9000, .bytes = 2, .missed = 8998}));
    assert_true(seems_freed_unseen(
        (struct holder){.allocated = 90000, .bytes = 400, .missed = 50, .misses = 50}));
}

UNIT_MAIN(cmocka_unit_test(test_a_group_adds_rates_over_unlike_times),
          cmocka_unit_test(test_an_ended_member_holds_nothing_beside_a_running_one),
          cmocka_unit_test(test_a_group_with_workers_that_were_not_followed),
          cmocka_unit_test(test_a_sum_of_periods_ends_as_its_process_did),
          cmocka_unit_test(test_only_the_latest_files_of_a_run_count),
          cmocka_unit_test(test_a_history_keeps_the_calls_of_workers_that_have_gone),
          cmocka_unit_test(test_levels_replace_each_other_in_a_history),
          cmocka_unit_test(test_a_job_that_has_just_started_is_no_growth_of_its_group),
          cmocka_unit_test(test_workers_use_up_one_limit_together),
          cmocka_unit_test(test_the_gate_passes_only_what_is_sure),
          cmocka_unit_test(test_the_gate_doubts_a_process_out_of_reach),
          cmocka_unit_test(test_the_last_rss_counts_however_long_the_history),
          cmocka_unit_test(test_a_stray_miss_is_told_from_a_copy_of_free))
