// BPF's walkers, on stacks recorded from real interpreters. `make recordings` makes them anew.
#include "tests/replay/machine.h"

#include "base/scope.h"
#include "symbol/codes.h"
#include "unit.h"

#define RECORDINGS "tests/replay/recordings"
#define GENERATED_CODE 0x1000

struct stretch {
    uint64_t address;
    size_t length;
    uint8_t *bytes;
};

static GArray *memory, *rules;
static struct stopped_thread thread;
static char *own_account;
static Codes *names;
static int reads_until_failure;

static bool machine_read(uint64_t address, void *buffer, size_t length)
{
    if (--reads_until_failure == 0)
        return false;
    array_each(struct stretch, part, memory) {
        if (address >= part->address && address + length <= part->address + part->length) {
            memcpy(buffer, part->bytes + (address - part->address), length);
            return true;
        }
    }
    return false;
}

// Each address that has a rule is a file of one byte.
static bool machine_mapping(uint64_t address, struct vm_area_struct *mapping)
{
    static struct file file;

    *mapping = (struct vm_area_struct){address, address + 1, VM_EXEC, 0, nullptr};
    for (unsigned i = 0; i < rules->len; i++) {
        if (g_array_index(rules, struct stretch, i).address == address) {
            file.f_inode = GUINT_TO_POINTER(i + 1);
            mapping->vm_file = &file;
        }
    }
    return mapping->vm_file || address / GENERATED_CODE == 1;
}

static void machine_receive(const void *record, size_t size)
{
    codes_add_piece(names, record, size);
}

static void clear_stretch(void *stretch)
{
    g_free(((struct stretch *)stretch)->bytes);
}

static GArray *read_group(GKeyFile *recording, const char *group)
{
    GArray *stretches = g_array_new(false, false, sizeof(struct stretch));
    g_auto(GStrv) keys = g_key_file_get_keys(recording, group, nullptr, nullptr);

    g_array_set_clear_func(stretches, clear_stretch);
    for (char **key = keys; *key; key++) {
        g_autofree char *text = g_key_file_get_string(recording, group, *key, nullptr);
        struct stretch stretch = {.address = strtoul(*key, nullptr, 16)};
        stretch.bytes = g_base64_decode(text, &stretch.length);
        g_array_append_val(stretches, stretch);
    }
    return stretches;
}

static void load(const char *name)
{
    g_autofree char *path = g_build_filename(RECORDINGS, name, nullptr);
    g_autoptr(GKeyFile) recording = g_key_file_new();

    assert_true(g_key_file_load_from_file(recording, path, 0, nullptr));
    g_autoptr(GArray) threads = read_group(recording, "thread");
    assert_int_equal(g_array_index(threads, struct stretch, 0).length, sizeof(thread));
    memcpy(&thread, g_array_index(threads, struct stretch, 0).bytes, sizeof(thread));
    g_clear_pointer(&memory, g_array_unref);
    g_clear_pointer(&rules, g_array_unref);
    g_free(own_account);
    memory = read_group(recording, "memory");
    rules = read_group(recording, "rules");
    own_account = g_key_file_get_string(recording, "python", "frames", nullptr);
}

static const struct stack_record *replay(int failing_read)
{
    machine_reset();
    codes_free(names);
    names = codes_new(SIZE_MAX);
    for (unsigned i = 0; i < rules->len; i++) {
        struct unwind_row row = {};
        memcpy(&row.rule, g_array_index(rules, struct stretch, i).bytes, sizeof(row.rule));
        machine_add_row(i + 1, row);
    }
    reads_until_failure = failing_read;
    return machine_walk(&thread);
}

// As a glob, in which a line that is not known matches any.
static char *python_frames(const struct stack_record *record)
{
    GString *text = g_string_new(nullptr);

    for (unsigned i = 0; i < record->depth; i++) {
        if (FRAME_IS_CODE(record->frames[i])) {
            const struct frame *frame = codes_name(names, record->frames[i]);
            g_string_append_printf(text, frame->line ? "%s:%u;" : "%s:*;", frame->function,
                                   frame->line);
        }
    }
    return g_string_free(text, false);
}

static void for_each_recording(void (*check)(void))
{
    g_autoptr(GDir) folder = g_dir_open(RECORDINGS, 0, nullptr);
    int count = 0;

    for (const char *name; (name = g_dir_read_name(folder)); count++) {
        load(name);
        check();
    }
    assert_true(count >= 9);
}

static void check_whole(void)
{
    const struct stack_record *record = replay(0);
    g_autofree char *frames = python_frames(record);

    assert_string_equal(frames, own_account);
    assert_int_equal(record->cut, LOSS_NONE);
    // The C library's read comes first, and its start last.
    assert_false(FRAME_IS_CODE(record->frames[0]));
    assert_false(FRAME_IS_CODE(record->frames[record->depth - 1]));
}

static void test_frames_are_the_interpreters_own_account(void **state)
{
    for_each_recording(check_whole);
}

static void check_failing_reads(void)
{
    replay(0);
    int reads = -reads_until_failure, cuts = 0;

    for (int failing = 1; failing <= reads; failing++) {
        const struct stack_record *record = replay(failing);
        g_autofree char *frames = python_frames(record);
        g_autofree char *pattern = g_strconcat(frames, record->cut ? "*" : "", nullptr);
        if (!g_pattern_match_simple(pattern, own_account))
            fail_msg("read %d gives %s for %s", failing, frames, own_account);
        cuts += record->cut != LOSS_NONE;
    }
    assert_true(cuts > reads / 2);
}

static void test_a_read_that_fails_cuts_the_stack_and_never_falsifies_it(void **state)
{
    for_each_recording(check_failing_reads);
}

static void check_other_thread(void)
{
    thread.thread_pointer += PAGE_SIZE;
    const struct stack_record *record = replay(0);
    g_autofree char *frames = python_frames(record);
    assert_string_equal(frames, "");
    assert_int_equal(record->cut, LOSS_STACK_PYTHON);
}

static void test_another_threads_frames_are_never_shown(void **state)
{
    for_each_recording(check_other_thread);
}

static void use_generated_stack(const uint64_t *words, size_t count)
{
    struct stretch stack = {1 << 20, STRETCH_BYTES + count * sizeof(*words), nullptr};

    load("3.12");
    stack.bytes = memcpy(g_malloc0(stack.length), words, count * sizeof(*words));
    g_array_append_val(memory, stack);
    thread = (struct stopped_thread){GENERATED_CODE, stack.address, stack.address, 0, {}};
}

static void test_generated_code_is_walked_by_frame_pointers(void **state)
{
    const uint64_t base = 1 << 20;

    use_generated_stack((uint64_t[]){base + 16, GENERATED_CODE + 8, base + 32, 12345678}, 4);
    const struct stack_record *record = replay(0);
    assert_int_equal(record->depth, 2);
    assert_int_equal(record->frames[1], FRAME_JIT_BIT | (GENERATED_CODE + 7));
    assert_int_equal(record->cut, LOSS_STACK_NO_RULE);

    // A frame pointer that leads back down is not one.
    use_generated_stack((uint64_t[]){base, GENERATED_CODE + 8}, 2);
    assert_int_equal(replay(0)->depth, 2);
}

UNIT_MAIN(cmocka_unit_test(test_frames_are_the_interpreters_own_account),
          cmocka_unit_test(test_a_read_that_fails_cuts_the_stack_and_never_falsifies_it),
          cmocka_unit_test(test_another_threads_frames_are_never_shown),
          cmocka_unit_test(test_generated_code_is_walked_by_frame_pointers))
