#include "base/text.h"
#include "include/counts.h"
#include "profile/layer.h"
#include "view/metrics.h"

#include "tests/unit/unit.h"

#include <stdlib.h>
#include <string.h>

static void check(uint64_t size)
{
    uint64_t key = size_key(size, g_bit_storage(size - 1) - 1);

    assert_int_equal(size_by_power_of_two(key).min, size_by_power_of_two(size).min);
    for (enum layer layer = 0; layer < LAYER_COUNT; layer++) {
        if (layer == LAYER_PYMALLOC && size > PYMALLOC_LIMIT)
            continue;
        struct size_class class = size_by_class(layer, size), keyed = size_by_class(layer, key);
        assert_in_range(size, class.min, class.max);
        assert_int_equal(keyed.min, class.min);
        assert_int_equal(size_by_class(layer, class.min).max, class.max);
        assert_true(class.usable >= size);
    }
    assert_int_equal(size_by_class(LAYER_GLIBC, key).usable - key,
                     size_by_class(LAYER_GLIBC, size).usable - size);
    assert_int_equal(size_by_class(LAYER_JEMALLOC, key).usable,
                     size_by_class(LAYER_JEMALLOC, size).usable);
}

static void a_key_stands_for_its_size_in_every_view(void **state)
{
    for (uint64_t size = 1; size < 300000; size++)
        check(size);
    for (int bit = 19; bit < 47; bit++)
        for (int near = -40; near <= 40; near++)
            check((1ULL << bit) + near), check((3ULL << (bit - 1)) + near);
}

// As likely to have any number of bits, and often at the edge of a power of two.
static uint64_t any_size(GRand *random, int most_bits)
{
    uint64_t power = 1ULL << g_rand_int_range(random, 1, most_bits);

    return g_rand_boolean(random) ? power + g_rand_int_range(random, -1, 2)
                                  : power + (uint64_t)(g_rand_double(random) * (double)power);
}

static void rows_leave_no_gap_and_do_not_overlap(void **state)
{
    EACH_SEED(random, 2000)
    {
        uint64_t size = any_size(random, 47);
        for (enum layer layer = 0; layer < LAYER_COUNT; layer++) {
            struct size_class class = size_by_class(layer, size);
            assert_int_equal(size_by_class(layer, class.max).min, class.min);
            assert_int_equal(size_by_class(layer, class.max + 1).min, class.max + 1);
            assert_true(size_by_class(layer, size + 1).usable >= class.usable);
            // To ask for all that is usable wastes nothing.
            assert_int_equal(size_by_class(layer, class.usable).usable, class.usable);
        }
    }
}

static char *metrics_of(GRand *random, const uint64_t *sizes, int count)
{
    g_autoptr(Totals) totals = totals_new((struct measures){});
    char *text;
    size_t length;

    for (int i = 0; i < count; i++) {
        g_autoptr(Profile) period = profile_new((struct measures){});
        struct process *process = process_new(&(struct about){.comm = text_name("app")});
        struct size_class class = size_by_power_of_two(sizes[i]);
        struct row *row = rows_get(process->sizes, g_rand_int_range(random, 0, 3), class.min);
        row->max = class.max;
        process->total = row->tally =
            (struct tally){.calls = amount_exact(1), .bytes = amount_exact((double)sizes[i])};
        g_ptr_array_add(period->processes, process);
        totals_add(totals, period);
    }
    FILE *out = open_memstream(&text, &length);
    view_metrics(out, totals);
    fclose(out);
    return text;
}

static void a_bucket_holds_the_sizes_up_to_its_end(void **state)
{
    EACH_SEED(random, 100)
    {
        uint64_t sizes[50];
        int count = g_rand_int_range(random, 1, G_N_ELEMENTS(sizes)), buckets = 0;

        for (int i = 0; i < count; i++)
            sizes[i] = any_size(random, 36);
        g_autofree char *text = metrics_of(random, sizes, count);
        for (char *at = text; (at = strstr(at, ",le=\"")); buckets++) {
            double end = strtod(at + strlen(",le=\""), &at);
            int within = 0;
            for (int i = 0; i < count; i++)
                within += (double)sizes[i] <= end;
            assert_int_equal(strtol(at + strlen("\"}"), nullptr, 10), within);
        }
        assert_true(buckets > 1);
    }
}

static void pymalloc_rounds_to_sixteen(void **state)
{
    assert_int_equal(size_by_class(LAYER_PYMALLOC, 28).usable, 32);
    assert_int_equal(size_by_class(LAYER_PYMALLOC, 28).min, 17);
    assert_int_equal(size_by_class(LAYER_PYMALLOC, 512).usable, 512);
}

UNIT_MAIN(cmocka_unit_test(a_key_stands_for_its_size_in_every_view),
          cmocka_unit_test(rows_leave_no_gap_and_do_not_overlap),
          cmocka_unit_test(a_bucket_holds_the_sizes_up_to_its_end),
          cmocka_unit_test(pymalloc_rounds_to_sixteen))
