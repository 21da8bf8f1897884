// The sampler's own code, with its probes replaced by functions that keep the books.
#include "budget/pace.h"
#include "include/process.h"

#include "tests/unit/unit.h"

#include <math.h>
#include <string.h>

// NOLINTBEGIN(bugprone-suspicious-include)
#include "sampler/blocks.c"
#include "sampler/record.c"
#include "sampler/slots.c"
// NOLINTEND(bugprone-suspicious-include)

#define SEEDS 400
#define TINY 8
#define HUGE_BLOCK (3 << 20)

struct sampler_memory memory;
const volatile __u8 claim_site = 0xcc;

static struct {
    double tiny_bytes, huge_bytes;
    unsigned allocs, frees, unfrees, missed, unfollowed;
} books;

void probe_alloc(__u64 block, __u64 size, __u64 weight, __u64 flags)
{
    *(size == TINY ? &books.tiny_bytes : &books.huge_bytes) += (double)weight;
    books.allocs++;
    books.unfollowed += !!(flags & SAMPLE_UNFOLLOWED);
}

void probe_free(__u64 block)
{
    books.frees++;
}

void probe_unfree(__u64 block)
{
    books.unfrees++;
}

void probe_missed(__u64 block)
{
    books.missed++;
}

void probe_claim(__u64 slot)
{
}

// Of the first `slots`, all but slot 0 are free. Unless that is 0, so is the last, for common use.
static void start(__u64 seed, __u64 interval, __s64 grant, __u32 slots)
{
    memset(&memory.private.own, 0, sizeof(memory.private.own));
    memset(&memory.shared, 0, offsetof(struct sampler_shared, slots[4]));
    memset(memory.shared.strips, 0, 64 * sizeof(*memory.shared.strips));
    memset(&memory.shared.slots[MAX_SLOTS - 1], 0, sizeof(struct slot));
    memset(&books, 0, sizeof(books));
    memory.private.blocks.interval = interval;
    memory.shared.seed = seed;
    memory.shared.max_size = UINT64_MAX;
    memory.shared.first_grant = grant;
    memset(memory.shared.taken + slots, 1, MAX_SLOTS - slots);
    memory.shared.taken[MAX_SLOTS - 1] = !slots;
    memory.shared.vacancies = 1;
}

static void request_and_free(__u64 size)
{
    record_request(0x1000, size, BANK_MALLOC, 0);
    record_free(0x1000);
}

// Within four standard errors of the mean, and that within 1% of the truth.
static void assert_unbiased(const double *ratios)
{
    double mean = 0, square = 0;

    for (int i = 0; i < SEEDS; i++) {
        mean += ratios[i] / SEEDS;
        square += ratios[i] * ratios[i] / SEEDS;
    }
    double error = sqrt(fmax(square - mean * mean, 1e-12) / (SEEDS - 1));
    assert_true(error < 0.01 && fabs(mean - 1) <= 4 * error);
}

// With 1 slot, the thread has to make do with the common one.
static void check_estimates(__u32 slots, __u64 interval, __s64 grant)
{
    double tiny[SEEDS], huge[SEEDS];

    for (int seed = 0; seed < SEEDS; seed++) {
        start(seed * 7919ULL, interval, grant, slots);
        for (int round = 0; round < 20; round++) {
            for (int i = 0; i < 1000; i++)
                request_and_free(TINY);
            request_and_free(round % 2 ? HUGE_BLOCK : 5000);
            // As heapsnoop does when it steers
            if (round % 7 == 6) {
                leading_slot()->interval = round == 6 ? 4 * interval : interval / 2;
                memory.shared.slots[1].owner = 0;
            }
        }
        tiny[seed] = books.tiny_bytes / (20 * 1000 * TINY);
        huge[seed] = books.huge_bytes / (10.0 * (HUGE_BLOCK + 5000));
        assert_int_equal(books.frees, books.allocs);
        assert_int_equal(memory.shared.slots[slots == 1 ? MAX_SLOTS - 1 : 1].small[TINY],
                         20 * 1000);
    }
    assert_unbiased(tiny);
    assert_unbiased(huge);
}

static void estimates_are_unbiased(void **state)
{
    check_estimates(4, 2048, INT64_MAX);
}

static void so_are_those_of_a_common_slot(void **state)
{
    check_estimates(1, 2048, INT64_MAX);
}

static void and_those_under_the_brake(void **state)
{
    check_estimates(4, 0, 100);
    assert_true(books.allocs < 2000);
}

// Each asks for half an interval, and has only the shared seed to set it apart from the others.
static void short_lived_forks_draw_apart(void **state)
{
    __u64 seed = 1;
    int sampled = 0;

    for (int child = 0; child < 400; child++) {
        start(seed, 64ULL * TINY, INT64_MAX, 4);
        for (int i = 0; i < 32; i++)
            request_and_free(TINY);
        sampled += books.allocs > 0;
        seed = memory.shared.seed;
    }
    // Each has the chance 1 - exp(-1/2), which makes 157, with a deviation of 10.
    assert_in_range(sampled, 117, 197);
}

static void the_arithmetic_agrees_with_libm(void **state)
{
    for (__u64 interval = LEAST_INTERVAL; interval <= MOST_INTERVAL; interval = interval * 3 / 2) {
        for (__u64 size = 1; size < IMPOSSIBLE_SIZE; size = size * 7 / 4 + 1) {
            __u64 random = draw_scramble(size * RANDOM_STEP + interval);
            double weight = (double)size / -expm1(-(double)size / (double)interval);
            double distance = -(double)interval * log(ldexp((double)random, -64));
            assert_true(fabs((double)draw_weight(interval, random, size) - weight) <=
                        1 + weight * 1e-7);
            assert_true(fabs((double)draw_distance(interval, random) - 0.5 - distance) < 0.51);
            assert_int_equal(draw_hits(interval, random, size),
                             draw_distance(interval, random) <= size);
        }
    }
}

static void large_sizes_keep_their_keys(void **state)
{
    for (__u64 size = EXACT_SIZE_LIMIT + 1; size < IMPOSSIBLE_SIZE; size += 1 + (size >> 13)) {
        __u32 top_bit = 63 - __builtin_clzll(size - 1);
        assert_int_equal(large_key(top_bit, large_column(size, top_bit)), size_key(size, top_bit));
    }
}

static void every_remembered_block_is_freed_once(void **state)
{
    const unsigned blocks = 400000; // more than there is room for

    start(1, 0, INT64_MAX, 4);
    for (__u64 i = 1; i <= blocks; i++)
        record_request(i << 12, TINY, BANK_MALLOC, 0);
    assert_true(record_free(1 << 12));
    record_unfree(1 << 12);
    record_request(2 << 12, TINY, BANK_MALLOC, 0);
    assert_true(books.unfrees == 1 && books.missed == 1 && books.unfollowed > 0);

    books.frees = 0;
    for (int pass = 0; pass < 2; pass++)
        for (__u64 i = 1; i <= blocks; i++)
            if (*filter_of(i << 12))
                record_free(i << 12);
    assert_int_equal(books.frees, blocks - books.unfollowed);
    assert_int_equal(memory.private.blocks.count, 0);
}

static void calls_without_a_slot_are_owned_up_to(void **state)
{
    start(1, 0, INT64_MAX, 0);
    request_and_free(TINY);
    assert_true(memory.shared.uncounted == 1 && !books.allocs);
    memory.shared.taken[1] = 0;
    memory.shared.vacancies++;
    request_and_free(TINY);
    assert_true(memory.shared.uncounted == 1 && books.allocs == 1);
}

static void strips_run_out_and_are_not_trusted(void **state)
{
    struct slot *own = &memory.shared.slots[1], *common = &memory.shared.slots[2];

    start(1, 0, INT64_MAX, 4);
    memset(memory.shared.strips_taken, 0xff, MAX_STRIPS / 8 - 8);
    request_and_free(5000);
    assert_true(own->leads && !common->leads && !memory.shared.uncounted);
    assert_int_equal(memory.shared.strips[MAX_STRIPS - 64][4999 % 16].bytes, 5000);

    memset(memory.shared.strips_taken, 0xff, MAX_STRIPS / 8);
    request_and_free(50000);
    assert_int_equal(memory.shared.uncounted, 1);
    memset(own->strips, 0xff, sizeof(own->strips));
    memset(common->strips, 0xff, sizeof(common->strips));
    request_and_free(5000);
    assert_int_equal(memory.shared.uncounted, 2);
}

static void a_few_thousand_blocks_touch_few_pages(void **state)
{
    const __u64 *entries = (void *)memory.private.blocks.buckets;
    size_t per_page = SAMPLER_PAGE / sizeof(*entries), pages = 0;

    memset(&memory.private.blocks, 0, sizeof(memory.private.blocks));
    for (__u64 i = 1; i <= 4000; i++)
        assert_true(blocks_remember(draw_scramble(i) << 4));
    for (size_t at = 0; at < (size_t)BUCKET_COUNT * BUCKET_SIZE; at += per_page) {
        __u64 any = 0;
        for (size_t i = 0; i < per_page; i++)
            any |= entries[at + i];
        pages += any != 0;
    }
    assert_in_range(pages, 1, 24);
}

static struct pace_order step(struct pace *pace, __u64 calls, __u64 interval, __u64 remembered)
{
    struct pace_look look = {1e8, .interval = interval, .remembered = remembered};
    look.sizes[7] = (struct count){calls, 64 * calls};
    return pace_step(pace, &look);
}

static void the_pace_follows_the_load_both_ways(void **state)
{
    struct pace pace = pace_start(0.016);

    assert_int_equal(step(&pace, 100, 0, 0).interval, 0);
    __u64 hot = step(&pace, 10000000, 1024, 0).interval;
    assert_in_range(64 * 10000000 / hot * (__u64)pace.sample_ns, 200000, 1600000);
    assert_in_range(step(&pace, 100000, hot, 0).interval, hot / 130, hot / 80);
    assert_int_equal(step(&pace, 100, hot, 0).interval, 0);
    assert_true(step(&pace, 100, 0, 99000).interval > 0);
    assert_true(step(&pace, 10000000, hot, 99000).interval > 20 * hot);
}

UNIT_MAIN(cmocka_unit_test(estimates_are_unbiased), cmocka_unit_test(so_are_those_of_a_common_slot),
          cmocka_unit_test(and_those_under_the_brake),
          cmocka_unit_test(short_lived_forks_draw_apart),
          cmocka_unit_test(the_arithmetic_agrees_with_libm),
          cmocka_unit_test(large_sizes_keep_their_keys),
          cmocka_unit_test(every_remembered_block_is_freed_once),
          cmocka_unit_test(calls_without_a_slot_are_owned_up_to),
          cmocka_unit_test(strips_run_out_and_are_not_trusted),
          cmocka_unit_test(a_few_thousand_blocks_touch_few_pages),
          cmocka_unit_test(the_pace_follows_the_load_both_ways))
