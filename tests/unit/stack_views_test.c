// How frames and stacks are worded and laid out.
#include "view/top.h"

#include "stacks.h"

static void assert_reads(char *text, const char *expected)
{
    assert_string_equal(text, expected);
    g_free(text);
}

static void frames_read_as_documented(void **state)
{
    g_autoptr(Profile) profile = start();
    struct process *process = add_process(profile, 1);
    struct frame *inlined = with_line("Box<[u8; 4], Fn() -> A<B>>::new", "/src/box.rs", 7);

    inlined->inlined = true;
    assert_reads(frame_in_full(python("load", "/app/app.py", 13)), "load  /app/app.py:13");
    assert_reads(frame_in_full(with_line("main", "/a.c", 4)), "main  /a.c:4  [shop]");
    assert_reads(frame_in_full(native("fputs", "/lib/libc.so")), "fputs+0x1  [libc.so]");
    assert_reads(frame_in_full(inlined),
                 "Box<[u8; 4], Fn() -> A<B>>::new  /src/box.rs:7  (inlined)");
    assert_reads(frame_in_brief(inlined), "Box<>::new box.rs:7 [i]");
    assert_reads(frame_in_brief(python("f.<locals>.g", "/a.py", 1)), "f.<locals>.g a.py:1");
    assert_reads(frame_in_brief(native("A<int>::operator<< <B<C> >", "/l")),
                 "A<>::operator<< <B<> >");
    assert_reads(frame_in_brief(native("a<b<c", "/l")), "a<b<c");
    ADD(process, LAYER_GLIBC, 1, inlined);
    assert_stacks(process, "1 Box<[u8\\x3b 4], Fn() -> A<B>>::new box.rs:7 (inlined)\n");
}

static char *screen_of(struct top *top, int width)
{
    g_autoptr(GByteArray) styles = g_byte_array_new();
    g_autoptr(GPtrArray) lines = top_layout(top, width, 24, styles);
    GString *screen = g_string_new(nullptr);

    pointers_each(char, line, lines)
        g_string_append_printf(screen, "%s\n", g_strchomp(line));
    return g_string_free(screen, false);
}

static void open_first_row(struct top *top, Profile *profile)
{
    top_init(top, GROUP_PROCESS, SORT_BYTES, 0);
    top_update(top, profile);
    top_press(top, TOP_KEY_ENTER);
}

static void top_breaks_lines_between_frames(void **state)
{
    Profile *profile = start();
    struct process *process = add_process(profile, 1);
    struct frame *walk = python("walk", "/app/app.py", 5);
    g_autofree char *long_name = g_strnfill(300, 'n');
    struct top top;

    ADD(process, LAYER_GLIBC, 1, python("load_profile", "/app/app.py", 13), walk, walk,
        python(long_name, "/a.py", 1), python("index", "/app/app.py", 21),
        python("dispatch_request", "/flask/app.py", 1799));
    ADD(process, LAYER_GLIBC, 0, native("z+0x1", "/z"), native("z+0x2", "/z"),
        native("y+0x3", "/y"));
    open_first_row(&top, profile);
    g_autofree char *screen = screen_of(&top, 64);
    assert_non_null(strstr(screen,
                           "   100%     10      1  load_profile app.py:13 < walk app.py:5 x2\n"
                           "                       < ...nnnnnnnnnnnnnnnnnnnnnnnnnnnnn a.py:1\n"
                           "                       < index app.py:21 ...\n"));
    assert_non_null(strstr(screen, "  z+0x1 and 1 more < y+0x3\n"));
    for (int width = 1; width < 30; width++)
        g_free(screen_of(&top, width));
    top_clear(&top);
}

static void top_tells_layers_apart(void **state)
{
    Profile *profile = start();
    struct process *process = add_process(profile, 1);
    struct frame *load = python("load", "/app.py", 13);
    struct top top;

    ADD(process, LAYER_PYMALLOC, 3, load);
    ADD(process, LAYER_GLIBC, 1, load);
    open_first_row(&top, profile);
    g_autofree char *screen = screen_of(&top, 80);
    assert_non_null(strstr(screen, "CALLS  LAYER    STACKS by bytes"));
    assert_non_null(strstr(screen, "    75%     30      3  pymalloc load app.py:13\n"
                                   "    25%     10      1  glibc    load app.py:13\n"));
    top_clear(&top);
}

static void top_opens_on_touches_where_calls_are_out_of_reach(void **state)
{
    Profile *profile = start();
    struct top top;

    notices_add(add_process(profile, 1)->notices, "no_access", "grant it");
    open_first_row(&top, profile);
    assert_true(top.shows_touches);
    top_clear(&top);
}

// Its one process has ended.
static Profile *period_of(int pid, const char *name)
{
    Profile *profile = start();
    struct about about = {.id = pid, .pid = pid, .comm = name, .container = name, .ended = true};

    g_ptr_array_add(profile->processes, process_new(&about));
    return profile;
}

static void top_keeps_to_the_group_that_was_selected(void **state)
{
    for (enum group group = GROUP_PROCESS + 1; group < GROUP_COUNT; group++) {
        struct top top;

        top_init(&top, group, SORT_BYTES, 0);
        top_update(&top, period_of(1, "chosen"));
        top_press(&top, TOP_KEY_DOWN);
        history_free(top.history); // as it forgets in time
        top.history = history_new();
        for (int pid = 2; pid < 50; pid++) {
            g_autofree char *name = g_strdup_printf("job%d", pid);
            top_update(&top, period_of(pid, name));
            assert_int_not_equal(group_key(top.rows->processes->pdata[0], group), top.selected);
        }
        top_update(&top, period_of(50, "chosen"));
        assert_int_equal(group_key(top.rows->processes->pdata[0], group), top.selected);
        top_clear(&top);
    }
}

static void top_filters_and_sorts_groups_by_what_they_hold(void **state)
{
    Profile *profile = period_of(11, "b");
    struct about worker = {.id = 2, .pid = 22, .comm = "worker", .container = "b"};
    struct about other = {.id = 3, .pid = 33, .comm = "z", .container = "a"};
    struct top top;

    g_ptr_array_add(profile->processes, process_new(&worker));
    g_ptr_array_add(profile->processes, process_new(&other));
    top_init(&top, GROUP_CONTAINER, SORT_NAME, 0);
    top_update(&top, profile);
    assert_int_equal(((struct process *)top.rows->processes->pdata[0])->about.pid, 33);
    for (const char *key = "/work\n\ns"; *key; key++)
        top_press(&top, *key);
    assert_int_equal(top.rows->processes->len, 1);
    assert_true(top.opened && top.row_sort == SORT_CALLS && top.sort == SORT_NAME);
    top_clear(&top);
}

UNIT_MAIN(cmocka_unit_test(top_filters_and_sorts_groups_by_what_they_hold),
          cmocka_unit_test(frames_read_as_documented),
          cmocka_unit_test(top_breaks_lines_between_frames),
          cmocka_unit_test(top_tells_layers_apart),
          cmocka_unit_test(top_opens_on_touches_where_calls_are_out_of_reach),
          cmocka_unit_test(top_keeps_to_the_group_that_was_selected))
