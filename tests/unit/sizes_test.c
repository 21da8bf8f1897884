#include "include/counts.h"
#include "profile/layer.h"

#include "tests/unit/unit.h"

#include <glib.h>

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

static void pymalloc_rounds_to_sixteen(void **state)
{
    assert_int_equal(size_by_class(LAYER_PYMALLOC, 28).usable, 32);
    assert_int_equal(size_by_class(LAYER_PYMALLOC, 28).min, 17);
    assert_int_equal(size_by_class(LAYER_PYMALLOC, 512).usable, 512);
}

UNIT_MAIN(cmocka_unit_test(a_key_stands_for_its_size_in_every_view),
          cmocka_unit_test(pymalloc_rounds_to_sixteen))
