// Every field of the model survives saving, and merging and comparing do their sums.
#include "base/scope.h"
#include "base/text.h"
#include "pprof/pprof.h"
#include "profile/difference.h"
#include "profile/merge.h"
#include "profile/weight.h"

#include <math.h>

#include "saving.h"

#define FRAME_COUNT 4
#define START_US 1800000000000000

static struct frame *frames;
static int counter;

// Each call gives another number, so that fields that are mixed up show.
static double next(void)
{
    return 1000 + 37.25 * ++counter;
}

static struct amount estimate(void)
{
    struct amount amount = {.value = next(), .estimated = true};

    amount.variance = next();
    amount.under = next() / 64;
    amount.over = next() / 32;
    return amount;
}

static void fill_tally(struct tally *tally)
{
    tally->calls = estimate();
    tally->bytes = estimate();
    tally->usable = estimate();
}

static void fill_holding(struct holding *holding)
{
    struct amount *amounts[] = {&holding->blocks,          &holding->bytes,
                                &holding->peak_bytes,      &holding->temporary_calls,
                                &holding->allocated_bytes, &holding->verdict.rate};

    for (size_t i = 0; i < G_N_ELEMENTS(amounts); i++)
        *amounts[i] = estimate();
    for (int step = 0; step < HOLDING_STEPS; step++) {
        holding->born[step] = step < 12 ? (float)next() : 0;
        holding->history[step] = (float)next();
    }
    holding->verdict.trend = TREND_GROWING;
    holding->verdict.has_surviving = true;
    holding->verdict.surviving = (struct amount){0.75, 0.001, .estimated = true};
}

static struct row *add_row(GHashTable *rows, enum layer layer, uint64_t key)
{
    struct row *row = rows_get(rows, layer, key);

    fill_tally(&row->tally);
    fill_holding(row->holding = g_new0(struct holding, 1));
    return row;
}

static struct row *add_stack(struct process *process, enum layer layer, unsigned first)
{
    struct row *row = add_row(process->stacks, layer, first);
    unsigned depth = FRAME_COUNT - first;

    row->backtrace = g_atomic_rc_box_alloc0(sizeof(*row->backtrace) + depth * sizeof(void *));
    for (; row->backtrace->depth < depth; row->backtrace->depth++)
        row->backtrace->frames[row->backtrace->depth] = &frames[first + row->backtrace->depth];
    return row;
}

static struct about example_about(void)
{
    return (struct about){.id = 3,
                          .pid = 13041,
                          .ns_pid = 7,
                          .start_time = 88123,
                          .comm = text_name("gunicorn"),
                          .container = text_name("web"),
                          .runtime = text_name("py3.11"),
                          .layers = LAYER_BIT(LAYER_GLIBC) | LAYER_BIT(LAYER_PYMALLOC),
                          .has_sampler = true,
                          .rss = 171 << 20,
                          .rss_growth = -4096,
                          .recent_rss = {1, 2, 3, 4, 5, 6, 7, 8},
                          .memory_limit = 1 << 30,
                          .has_room = true,
                          .memory_room = 1 << 29,
                          .seconds_to_limit = estimate()};
}

static Census *example_census(void)
{
    struct about about = example_about();
    Census *census = census_new(&about);

    census->anonymous = 150 << 20;
    census->swapped = 4096;
    census->torn = 2;
    census->coverage = text_name("heap");
    census->paused_seconds = 0.25;
    census->growth_seconds = 30;
    notices_add(census->notices, "no_growth", "a notice");
    for (enum census_table table = 0; table < TABLE_COUNT; table++) {
        struct census_row *row = census_row(census, table, "global", "app._CACHE");
        row->type = text_name("dict");
        row->value = text_name("");
        row->meaning = text_name("a phrase");
        for (enum census_figure figure = 0; figure < FIGURE_COUNT; figure++)
            row->of[figure] = figure == OF_SPARE ? UNMEASURED : (int64_t)next();
        row->of[OF_COUNT_GROWTH] = -5;
    }
    return census;
}

static struct heap *example_heap(void)
{
    struct heap *heap = g_new(struct heap, 1);

    *heap = (struct heap){.seconds = 59,
                          .has_history = true,
                          .has_temporaries = true,
                          .file_rss = 1 << 20,
                          .followed = 1,
                          .growing = 1};
    fill_holding(&heap->total);
    heap->lifetimes[0] = estimate();
    heap->lifetimes[LIFETIME_ROWS - 1] = amount_exact(9);
    for (int step = 0; step < HOLDING_STEPS; step++)
        heap->anonymous_rss[step] = (float)(1024 * next());
    return heap;
}

static Profile *example(void)
{
    Profile *profile = profile_new(
        (struct measures){.by_class = true, .stacks = true, .live = true, .native = true});

    counter = 0;
    frames = frames ? frames : g_new(struct frame, FRAME_COUNT);
    frames[0] = (struct frame){.function = text_name("grow"),
                               .file = text_name("/src/list.h"),
                               .line = 7,
                               .module = text_name("/app/rows.so"),
                               .build_id = text_name("0123456789abcdef"),
                               .offset = 4916,
                               .displacement = 20,
                               .named = true,
                               .inlined = true};
    frames[1] = frames[0];
    frames[1].function = text_name("parse<a; b>");
    frames[1].inlined = false;
    frames[2] = (struct frame){FRAME_PYTHON, text_name("<module>"), text_name("/app/é.py"), 13,
                               .named = true};
    frames[3] = (struct frame){.function = text_name("libc.so.6+0x27249"),
                               .module = text_name("/lib/libc.so.6"),
                               .offset = 0x27249};

    struct about about = example_about();
    struct process *process = process_new(&about);
    process->seconds = 60;
    process->cost_ns = 5e8;
    add_row(process->sizes, LAYER_GLIBC, 25)->max = 40;
    add_stack(process, LAYER_GLIBC, 0)->charged = 2;
    add_stack(process, LAYER_PYMALLOC, 2)->backtrace->cut = LOSS_STACK_TOO_DEEP;
    fill_tally(&process->total);
    fill_tally(&process->left_out);
    process->heap = example_heap();
    process->holders = example_census();
    process->oversize_calls = amount_exact(2);
    process->lost[LOSS_STACK_TOO_DEEP] = estimate();
    process_add_reading(process, (struct rss_reading){START_US, 4096});
    notices_add(process->notices, "unwatched_gap", "it ran for a moment");
    g_ptr_array_add(profile->processes, process);

    profile->budget_pct = 2;
    profile->seconds = 60;
    profile->timestamp_us = START_US + 60000001;
    profile->lost[LOSS_PROCESS_EVENT] = amount_exact(4);
    notices_add(profile->notices, "names_missing", "some frames lack their names");
    return profile;
}

static struct process *first(const Profile *profile)
{
    return profile->processes->pdata[0];
}

static void a_profile_comes_back_whole(void **state)
{
    g_autoptr(Profile) a = example();

    a->measures.filtered = a->measures.touches = true;
    a->measures.older_ns = 5;
    a->measures.globs = text_name("--include 'a'");
    a->measures.min_size = 6;
    a->measures.max_size = 7;
    g_autoptr(Loaded) loaded = save_and_load((struct saved){"leaks", .profile = a});

    assert_true(!loaded->prefers_live && !loaded->censuses);
    same_profile(a, loaded->profile);
}

static void a_census_comes_back_whole(void **state)
{
    g_autoptr(GPtrArray) censuses = g_ptr_array_new_with_free_func((GDestroyNotify)census_free);

    g_ptr_array_add(censuses, example_census());
    g_autoptr(Loaded) loaded = save_and_load((struct saved){
        "objects", &(Profile){.seconds = 1}, .censuses = censuses, .prefers_live = true});
    assert_true(loaded->prefers_live);
    same_census(censuses->pdata[0], loaded->censuses->pdata[0]);
}

// As those of `serve` have none.
static void with_no_pid_the_run_is_the_origin(void **state)
{
    g_autoptr(Profile) profile = example();

    first(profile)->about.pid = 0;
    g_autoptr(Loaded) loaded = save_and_load((struct saved){"leaks", .profile = profile});
    const struct about *about = &first(loaded->profile)->about;
    assert_true(g_uuid_string_is_valid(about->run) && about->origin == about->run);
}

static void merging_sums_calls_and_keeps_the_later_level(void **state)
{
    g_autoptr(Profile) sum = example(), later = example(), elsewhere = example();
    g_autoptr(Merger) merger = merger_new(sum, false);
    double calls = first(sum)->total.calls.value;

    later->timestamp_us += 3600LL * G_USEC_PER_SEC;
    first(later)->heap->total.bytes = amount_exact(77);
    merger_add(merger, later);
    assert_true(sum->processes->len == 1 && sum->seconds == 120);
    assert_true(first(sum)->total.calls.value == 2 * calls);
    assert_true(first(sum)->heap->total.bytes.value == 77);

    elsewhere->timestamp_us = later->timestamp_us + 15LL * G_USEC_PER_SEC;
    first(elsewhere)->about.start_time++;
    merger_add(merger, elsewhere);
    assert_true(sum->processes->len == 2 && sum->seconds == 135);
    assert_true(first(sum)->about.id != ((struct process *)sum->processes->pdata[1])->about.id);
}

static void a_difference_has_the_errors_of_both_sides(void **state)
{
    struct change change = {.now[WEIGHT_LIVE] = {100, 900, 1, 2, true},
                            .base[WEIGHT_LIVE] = {400, 1600, 4, 8, true}};
    struct difference difference = change_difference(&change, WEIGHT_LIVE);

    assert_true(difference.estimated && difference.value == -300);
    assert_true(fabs(difference.low - (-300 - 1.645 * 50 - 1 - 8)) < 1e-9);
    assert_true(fabs(difference.high - (-300 + 1.645 * 50 + 2 + 4)) < 1e-9);
    assert_false(change_difference(&change, WEIGHT_CALLS).estimated);
}

UNIT_MAIN(cmocka_unit_test(a_profile_comes_back_whole), cmocka_unit_test(a_census_comes_back_whole),
          cmocka_unit_test(with_no_pid_the_run_is_the_origin),
          cmocka_unit_test(merging_sums_calls_and_keeps_the_later_level),
          cmocka_unit_test(a_difference_has_the_errors_of_both_sides))
