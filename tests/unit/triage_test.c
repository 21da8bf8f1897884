#include "tests/fixtures/tree.h"

#include "proc/charge.h"
#include "profile/cause.h"

#include <math.h>

#define M (1LL << 20)

static void expect_kinds(const int64_t expected[KIND_COUNT])
{
    struct charge charge;

    assert_true(charge_read(in_tree("/c"), &charge));
    for (enum kind kind = 0; kind < KIND_COUNT; kind++)
        assert_int_equal(charge_of_kind(&charge, kind), expected[kind]);
    assert_int_equal(charge_working_set(&charge), 950);
    assert_int_equal(charge_held(&charge), 750);
    // The lists of the page cache hold 50 more than it has: anonymous pages after MADV_FREE.
    assert_int_equal(charge_reclaimable(&charge, KIND_ANONYMOUS), 50);
    assert_int_equal(charge_reclaimable(&charge, KIND_PAGE_CACHE), 200);
}

TEST(reads_v1_with_the_cgroups_below)
{
    put("/c/memory.usage_in_bytes", "1000\n");
    put("/c/memory.kmem.usage_in_bytes", "90\n");
    put("/c/memory.limit_in_bytes", "9223372036854771712\n");
    put("/c/memory.stat", "cache 1\nrss 1\nshmem 1\ntotal_cache 500\ntotal_rss_huge 2\n"
                          "total_rss 400\ntotal_shmem 300\ntotal_swapcached 3\ntotal_swap 70\n"
                          "total_inactive_file 50\ntotal_active_file 200\n");
    expect_kinds((int64_t[]){400, 300, 200, 90, UNCOUNTED, 10, 70});
    assert_int_equal(charge_limit(in_tree("/c")), 0);
    assert_true(isnan(charge_pressure(in_tree("/c"))));
}

TEST(reads_v2_where_sockets_are_beside_the_kernel)
{
    put("/c/memory.current", "1000\n");
    put("/c/memory.max", "4096\n");
    put("/c/memory.swap.current", "70\n");
    put("/c/memory.events", "oom 5\noom_kill 2\noom_group_kill 1\n");
    put("/c/memory.pressure", "some avg10=1.25 avg60=0.00\nfull avg10=0.50\n");
    put("/c/memory.stat", "anon_thp 1\nanon 400\nfile 500\nkernel_stack 1\nkernel 60\nsock 20\n"
                          "shmem 300\ninactive_file 50\nactive_file 200\nhugetlb 5\n");
    expect_kinds((int64_t[]){400, 300, 200, 80, 5, 15, 70});
    assert_int_equal(charge_limit(in_tree("/c")), 4096);
    assert_int_equal(charge_oom_kills(in_tree("/c")), 2);
    assert_true(charge_pressure(in_tree("/c")) == 1.25);
}

// In MiB
struct scene {
    double age;
    int anonymous, tmpfs, cache, sockets, swap;
};

static void expect_blame(enum occasion occasion, int limit, const struct scene *scenes,
                         size_t count, enum blame blame)
{
    g_autoptr(Account) account = account_new(occasion);
    struct moment moment = {};

    for (const struct scene *s = scenes; s < scenes + count; s++) {
        moment = (struct moment){
            s->age,
            {{[CHARGE_USAGE] = (s->anonymous + s->tmpfs + s->cache + s->sockets) * M,
              [CHARGE_ANON] = s->anonymous * M,
              [CHARGE_FILE] = (s->tmpfs + s->cache) * M,
              [CHARGE_SHMEM] = s->tmpfs * M,
              [CHARGE_INACTIVE_FILE] = s->cache * M,
              [CHARGE_SOCKETS] = s->sockets * M,
              [CHARGE_SWAP] = s->swap * M}}};
        g_array_append_val(account->history, moment);
    }
    account->standing = (struct standing){
        .charge = moment.charge, .limit = limit * M, .limit_held = charge_held(&moment.charge)};
    account->was_at_limit = moment.charge.of[CHARGE_USAGE] == limit * M;
    assert_string_equal(blame_names[account_cause(account).blame], blame_names[blame]);
}

#define EXPECT(occasion, limit, blame, ...)                                                        \
    expect_blame(OCCASION_##occasion, limit, (struct scene[]){__VA_ARGS__},                        \
                 G_N_ELEMENTS(((struct scene[]){__VA_ARGS__})), BLAME_##blame)
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

TEST(blames_what_grew_before_what_is_large)
{
    EXPECT(KILL, 200, TMPFS, {60, 120, 0}, {0, 120, 80});
    EXPECT(KILL, 200, HEAP_GROWTH, {60, 10, 120}, {1, 79, 120}, {0, 80, 120});
    EXPECT(KILL, 200, TMPFS, {60, 10, 180}, {0, 20, 180});
    EXPECT(END, 200, HEAP, {2, 120, 60}, {0, 120, 60});
    EXPECT(END, 200, SOCKETS, {2, 10, 0, 0, 90}, {0, 10, 0, 0, 90});
}

TEST(blames_what_grows_into_swap)
{
    EXPECT(KILL, 200, HEAP_GROWTH, {60, 200}, {1, 200, 0, 0, 0, 198}, {0, 200, 0, 0, 0, 200});
    EXPECT(KILL, 200, TMPFS, {60, 20, 180}, {0, 20, 180, 0, 0, 200});
    // As with zswap, whose pool is the kernel's.
    EXPECT(KILL, 200, HEAP_GROWTH, {60, 200}, {1, 41, 0, 0, 159, 495}, {0, 40, 0, 0, 160, 500});
}

TEST(tells_a_spike_from_a_leak)
{
    EXPECT(KILL, 200, SPIKE, {60, 50}, {1.1, 50}, {0.2, 50}, {0.1, 120}, {0, 200});
    EXPECT(KILL, 200, SPIKE, {60, 10}, {30, 50}, {1.1, 100}, {0, 200});
    EXPECT(KILL, 200, HEAP_GROWTH, {3, 10}, {2, 70}, {1, 135}, {0, 200});
}

TEST(blames_neither_free_cache_nor_a_limit_that_was_not_reached)
{
    EXPECT(END, 200, NONE, {2, 10, 0, 20}, {0, 10, 0, 190});
    EXPECT(END, 200, HEAP_GROWTH, {2, 10, 0, 190}, {0, 20, 0, 180});
    EXPECT(KILL, 200, PINNED_CACHE, {2, 10, 0, 20}, {0, 10, 0, 190});
    EXPECT(KILL, 200, HOST, {2, 30}, {0, 150});
    EXPECT(KILL, 0, HOST, {2, 300}, {0, 900});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        tree_test(reads_v1_with_the_cgroups_below),
        tree_test(reads_v2_where_sockets_are_beside_the_kernel),
        cmocka_unit_test(blames_what_grew_before_what_is_large),
        cmocka_unit_test(blames_what_grows_into_swap),
        cmocka_unit_test(tells_a_spike_from_a_leak),
        cmocka_unit_test(blames_neither_free_cache_nor_a_limit_that_was_not_reached),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
