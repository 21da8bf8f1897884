// Plans Debian's Ruby, whole and damaged, and names Ruby's frames.
#include "plan/plan.h"
#include "runtime/ruby.h"

#include "base/scope.h"
#include "tests/unit/unit.h"

#include <glob.h>
#include <sys/mman.h>

#define DAMAGED_BYTES 200

static void check_name(const char *label, const char *owner, bool is_singleton, const char *wanted)
{
    g_autofree char *name = ruby_qualify(label, owner, is_singleton);
    assert_string_equal(name, wanted);
}

static void the_class_goes_before_the_method(void **state)
{
    check_name("fill", "A::B", false, "A::B#fill");
    check_name("<=>", "A", false, "A#<=>");
    check_name("block in <compiled>", "A", false, "block in <compiled>");
    check_name("in", "A", true, "A.in");
    check_name("rescue in block (2 levels) in fill", "A", true,
               "rescue in block (2 levels) in A.fill");
    check_name("block in <main>", nullptr, false, "block in <main>");
}

// Whether it has both frames and slots.
static bool is_covered(int file, const char *bytes)
{
    g_autoptr(Image) image = image_open(file, nullptr);
    g_autoptr(Cfi) cfi = cfi_open(image);
    struct plan *plan = plan_file(image, cfi, 0);
    bool is_whole = !plan->gap && !plan->frames_gap.cause;

    assert_int_equal(!plan->frames_gap.cause, plan->interpreters.ruby.vm != 0);
    assert_true(plan->gap || plan->sites->len);
    array_each(struct planned_site, planned, plan->sites)
        assert_int_equal((uint8_t)bytes[planned->site.place.at], planned->first_byte);
    plan_free(plan);
    return is_whole;
}

static void damage_to_a_function_that_is_read_leaves_a_gap(void **state)
{
    static const char *const functions[] = {
        "rb_gc_count",   "rb_block_given_p",          "rb_id2str",
        "rb_mod_name",   "rb_iseq_line_no",           "rb_frame_method_id_and_class",
        "rb_iseq_label", "rb_wb_protected_newobj_of", "rb_wb_unprotected_newobj_of",
    };
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    auto_fd file = memfd_create("damaged", 0);
    g_autofree char *original = nullptr;
    size_t length;
    glob_t found;

    assert_int_equal(glob("/usr/lib/x86_64-linux-gnu/libruby-*.so", 0, nullptr, &found), 0);
    assert_true(g_file_get_contents(found.gl_pathv[0], &original, &length, nullptr));
    globfree(&found);
    assert_int_equal(write(file, original, length), length);
    assert_true(is_covered(file, original));

    g_autoptr(Image) image = image_open(file, nullptr);
    uint64_t offsets[G_N_ELEMENTS(functions)];
    for (size_t i = 0; i < G_N_ELEMENTS(functions); i++)
        assert_true(image_offset_of(image, image_find(image, functions[i])->address, &offsets[i]));
    for (size_t i = 0; i < G_N_ELEMENTS(functions); i++) {
        g_autofree char *copy = g_memdup2(original, length);
        for (int at = 0; at < DAMAGED_BYTES; at++)
            copy[offsets[i] + at] = (char)g_rand_int(random);
        assert_int_equal(pwrite(file, copy, length, 0), length);
        assert_false(is_covered(file, copy));
    }
}

UNIT_MAIN(cmocka_unit_test(the_class_goes_before_the_method),
          cmocka_unit_test(damage_to_a_function_that_is_read_leaves_a_gap))
