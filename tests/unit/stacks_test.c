#include "profile/history.h"
#include "profile/locations.h"
#include "profile/sift.h"
#include "profile/wrappers.h"

#include "stacks.h"

#include <math.h>

static GPtrArray *globs(const char *glob)
{
    GPtrArray *list = glob ? g_ptr_array_new() : nullptr;
    if (list)
        g_ptr_array_add(list, (void *)glob);
    return list;
}

static void sift(Profile *profile, const char *include, const char *exclude)
{
    struct filter filter = {globs(include), globs(exclude)};
    profile->measures.filtered = include || exclude;
    profile_sift(profile, &filter, true);
    filter_clear(&filter);
}

static void assert_locations(const struct process *process, enum by by, bool cumulative,
                             const char *expected)
{
    g_autoptr(GPtrArray) locations = process_locations(process, by, cumulative, SORT_CALLS);
    g_autoptr(GString) text = g_string_new(nullptr);

    pointers_each(struct location, location, locations) {
        g_autofree char *name = location_in_full(location);
        g_string_append_printf(text, "%.0f %s\n", location->tally.calls.value, name);
    }
    assert_string_equal(text->str, expected);
}

static void stacks_that_read_the_same_merge(void **state)
{
    g_autoptr(Profile) profile = start();
    struct process *process = add_process(profile, 1);

    ADD(process, LAYER_PYMALLOC, 100, python("f", "/a.py", 1));
    ADD(process, LAYER_PYMALLOC, 200, python("f", "/a.py", 1));
    ADD(process, LAYER_GLIBC, 50, python("f", "/a.py", 1));
    ADD(process, LAYER_PYMALLOC, 40, python("f", "/a.py", 2));
    ADD(process, LAYER_PYMALLOC, 30, python("f", "/other/a.py", 1));
    ADD(process, LAYER_PYMALLOC, 20, python("f", "/a.py", 1))->backtrace->cut = LOSS_STACK_TOO_DEEP;
    ADD(process, LAYER_GLIBC, 5, with_line("g", "b.c", 3));
    ADD(process, LAYER_GLIBC, 6, with_line("g", "b.c", 3));
    ADD(process, LAYER_GLIBC, 2, native("h", "/lib"));
    ADD(process, LAYER_GLIBC, 1, native("h", "/lib"));
    sift(profile, nullptr, nullptr);
    assert_stacks(process, "300 f a.py:1\n50 f a.py:1\n40 f a.py:2\n30 f a.py:1\n"
                           "20 f a.py:1;[cut short: stack_too_deep]\n11 g b.c:3\n"
                           "2 h+0x1\n1 h+0x1\n");
    profile_sift(profile, &(struct filter){}, false);
    assert_int_equal(g_hash_table_size(process->stacks), 7);
    assert_int_equal(process->total.calls.value, 454);
}

static void rows_merge_across_processes_and_periods(void **state)
{
    g_autoptr(History) history = history_new();

    for (int period = 0; period < 2; period++) {
        g_autoptr(Profile) profile = start();
        ADD(add_process(profile, 1), LAYER_GLIBC, 3, python("f", "/a.py", 1));
        ADD(add_process(profile, 2), LAYER_GLIBC, 4, python("f", "/a.py", 1));
        sift(profile, nullptr, nullptr);
        history_add(history, profile, 0);
        g_autoptr(Profile) grouped = profile_arranged(profile, GROUP_COMM, SORT_BYTES);
        assert_stacks(grouped->processes->pdata[0], "7 f a.py:1\n");
    }
    struct process *total = history_total(history, GROUP_PROCESS, 2);
    assert_stacks(total, "8 f a.py:1\n");
    process_free(total);
}

static void intervals_of_one_process_err_together(void **state)
{
    g_autoptr(Profile) profile = start();
    struct process *process = add_process(profile, 1);
    const double deviations[] = {30, 40, 5};

    for (int i = 0; i < 3; i++) {
        struct row *row = ADD(process, LAYER_GLIBC, 1000 - i, python("f", "/a.py", 1 + i / 2));
        row->tally.calls = (struct amount){1000 - i, pow(deviations[i], 2), 1, 2, true};
    }
    process->total.calls = (struct amount){2997, 100, 3, 6, true};
    sift(profile, nullptr, nullptr);

    g_autoptr(GPtrArray) rows = process_stacks(process, SORT_CALLS);
    struct amount merged = ((struct row *)rows->pdata[0])->tally.calls;
    assert_true(merged.estimated && merged.value == 1999 && merged.variance == 70 * 70);
    assert_true(merged.under == 2 && merged.over == 4);

    // What holds every stack is known as well as the total is.
    g_autoptr(GPtrArray) files = process_locations(process, BY_FILE, false, SORT_CALLS);
    assert_true(((struct location *)files->pdata[0])->tally.calls.variance == 100);

    sift(profile, "nothing", nullptr);
    assert_true(process->total.calls.estimated && process->total.calls.value == 0);
    assert_true(process->left_out.calls.variance == 100);
}

static void wrappers_are_known_by_name(void **state)
{
    static const char *const wrappers[] = {
        "operator new",
        "operator new[]",
        "std::__new_allocator<int>::allocate",
        "__gnu_cxx::new_allocator<std::pair<int, int> >::allocate",
        "std::allocator_traits<std::allocator<int> >::allocate",
        "std::__1::allocator<char>::allocate",
        "std::_Vector_base<int, std::allocator<int> >::_M_allocate",
        "__rust_alloc_zeroed",
        "__rustc::__rdl_realloc",
        "alloc::alloc::exchange_malloc",
        "<alloc::raw_vec::RawVecInner>::finish_grow",
        "xmalloc.part.0",
        "ztrycalloc_usable",
        "g_malloc0_n",
        "sqlite3DbMallocRawNN",
        "CRYPTO_zalloc",
        "ruby_xmalloc2",
    };
    static const char *const others[] = {
        "strdup",
        "g_strdup",
        "xstrdup",
        "operator newer",
        "my_xmalloc",
        "zmalloc_get_rss",
        "sqlite3MallocInit",
        "shop::Pool::allocate",
        "std::allocator_traits<std::allocator<int> >::construct<int>",
        "alloc::vec::Vec<T,A>::push",
        "",
    };

    for (size_t i = 0; i < G_N_ELEMENTS(wrappers); i++)
        if (!frame_is_wrapper(native(wrappers[i], "/lib")))
            fail_msg("%s is not folded", wrappers[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        if (frame_is_wrapper(native(others[i], "/lib")))
            fail_msg("%s is folded", others[i]);
    assert_false(frame_is_wrapper(python("xmalloc", "/a.py", 1)));
}

static void wrappers_fold_off_the_inner_end(void **state)
{
    g_autoptr(Profile) profile = start();
    struct process *process = add_process(profile, 1);
    struct frame *caller = with_line("f", "a.c", 1), *wrapper = native("xmalloc", "/lib");
    struct frame *helper = native("lib+0x9", "/lib");

    ADD(process, LAYER_GLIBC, 100, native("operator new", "/c++"), wrapper, caller);
    ADD(process, LAYER_GLIBC, 20, helper, wrapper, caller);
    ADD(process, LAYER_GLIBC, 3, caller);
    ADD(process, LAYER_GLIBC, 9, native("strdup", "/lib"), wrapper, caller);
    ADD(process, LAYER_GLIBC, 8, native("other+0x9", "/other"), wrapper, caller);
    ADD(process, LAYER_GLIBC, 7, helper, helper, helper, wrapper, caller);
    ADD(process, LAYER_GLIBC, 6, wrapper, helper, caller);
    ADD(process, LAYER_GLIBC, 5, helper, wrapper);
    profile->measures.native = true;
    sift(profile, nullptr, nullptr);
    assert_int_equal(g_hash_table_size(process->stacks), 8);
    profile->measures.native = false;
    sift(profile, nullptr, nullptr);
    assert_stacks(process, "123 f a.c:1\n9 strdup+0x1;xmalloc+0x1;f a.c:1\n"
                           "8 other+0x9;xmalloc+0x1;f a.c:1\n"
                           "7 lib+0x9;lib+0x9;lib+0x9;xmalloc+0x1;f a.c:1\n"
                           "6 lib+0x9;f a.c:1\n5 lib+0x9;xmalloc+0x1\n");
}

static void globs_match_whole_names(void **state)
{
    static const struct {
        const char *glob;
        bool matches;
    } cases[] = {
        {"Cart::operator[]", true}, {"Cart::*", true}, {"Cart", false},
        {"/app/src/cart.cc", true}, {"cart.cc", true}, {"cart.[ch]?", true},
        {"art.cc", false},          {"/app/*", true},  {"src/cart.cc", true},
        {"rc/cart.cc", false},      {"app*", false},   {"shop", true},
        {"/bin/*", true},           {"[", false},
    };

    struct frame *frame = with_line("Cart::operator[]", "/app/src/cart.cc", 1);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GPtrArray) list = globs(cases[i].glob);
        if (frame_matches(frame, list) != cases[i].matches)
            fail_msg("%s", cases[i].glob);
    }
}

static struct process *add_mixed(Profile *profile)
{
    struct process *process = add_process(profile, 1);
    struct frame *root = python("<module>", "/app.py", 9), *walk = python("walk", "/app.py", 5);

    ADD(process, LAYER_PYMALLOC, 1000, python("load", "/app.py", 2), walk, walk, walk, root);
    ADD(process, LAYER_GLIBC, 200, python("load.<listcomp>", "/app.py", 2),
        python("load", "/app.py", 2), root);
    ADD(process, LAYER_GLIBC, 30, native("xmalloc", "/libz.so"), native("deflate", "/libz.so"),
        python("pack", "/zip.py", 7), python("load", "/app.py", 3), root);
    ADD(process, LAYER_GLIBC, 4, native("deflate", "/libz.so"), root);
    return process;
}

static void locations_sum_over_layers(void **state)
{
    g_autoptr(Profile) profile = start();
    struct process *process = add_mixed(profile);

    add_frames(process, LAYER_GLIBC, 1, (const struct frame *[]){nullptr});
    sift(profile, nullptr, nullptr);
    assert_locations(process, BY_LINE, false,
                     "1200 /app.py:2  load\n34 deflate  [libz.so]\n1 [unknown]\n");
    assert_locations(process, BY_FUNCTION, false,
                     "1000 load  /app.py\n200 load.<listcomp>  /app.py\n34 deflate  [libz.so]\n"
                     "1 [unknown]\n");
    assert_locations(process, BY_FILE, false, "1200 /app.py\n34 /libz.so\n1 [unknown]\n");
    assert_locations(process, BY_MODULE, false, "1200 /app.py\n34 /libz.so\n1 [unknown]\n");
}

static void cumulative_counts_a_stack_once(void **state)
{
    g_autoptr(Profile) profile = start();
    struct process *process = add_mixed(profile);

    sift(profile, nullptr, nullptr);
    assert_locations(process, BY_LINE, true,
                     "1234 /app.py:9  <module>\n1200 /app.py:2  load\n1000 /app.py:5  walk\n"
                     "34 deflate  [libz.so]\n30 /zip.py:7  pack\n30 /app.py:3  load\n");
    assert_locations(process, BY_FILE, true, "1234 /app.py\n34 /libz.so\n30 /zip.py\n");
}

static void a_filter_narrows_totals_and_moves_the_charge(void **state)
{
    g_autoptr(Profile) profile = start();
    struct process *process = add_mixed(profile);

    sift(profile, "app.py", "walk");
    assert_int_equal(process->total.calls.value, 234);
    assert_int_equal(process->left_out.bytes.value, 10000);
    assert_int_equal(g_hash_table_size(process->sizes), 0);

    g_autoptr(Profile) grouped = profile_arranged(profile, GROUP_COMM, SORT_BYTES);
    struct process *group = grouped->processes->pdata[0];
    assert_int_equal(group->left_out.calls.value, 1000);
    assert_locations(group, BY_LINE, false,
                     "200 /app.py:2  load.<listcomp>\n30 /app.py:3  load\n4 /app.py:9  <module>\n");
}

static void a_folded_wrapper_can_match(void **state)
{
    g_autoptr(Profile) profile = start();
    struct process *process = add_mixed(profile);

    sift(profile, "xmalloc", nullptr);
    assert_locations(process, BY_LINE, false, "30 deflate  [libz.so]\n");
}

UNIT_MAIN(cmocka_unit_test(stacks_that_read_the_same_merge),
          cmocka_unit_test(rows_merge_across_processes_and_periods),
          cmocka_unit_test(intervals_of_one_process_err_together),
          cmocka_unit_test(wrappers_are_known_by_name),
          cmocka_unit_test(wrappers_fold_off_the_inner_end),
          cmocka_unit_test(globs_match_whole_names), cmocka_unit_test(locations_sum_over_layers),
          cmocka_unit_test(cumulative_counts_a_stack_once),
          cmocka_unit_test(a_filter_narrows_totals_and_moves_the_charge),
          cmocka_unit_test(a_folded_wrapper_can_match))
