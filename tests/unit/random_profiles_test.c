// Saving, merging and comparing, on profiles that are made at random from a seed.
#include "base/scope.h"
#include "base/text.h"
#include "profile/difference.h"
#include "profile/merge.h"
#include "profile/sift.h"

#include "saving.h"

#define SEEDS 100
#define FRAME_COUNT 12
#define MOST_MERGED 4

static struct frame *frames;

static unsigned below(GRand *random, unsigned end)
{
    return g_rand_int_range(random, 0, (int)end);
}

// Few, so that they often meet.
static const char *any_name(GRand *random)
{
    static const char *const names[] = {"app", "/srv/app", "a b;c,\"d\"", "é\xff\x1b[2J"};
    return text_name(names[below(random, G_N_ELEMENTS(names))]);
}

// Whole numbers, whose sums are the same in any order.
static double any_figure(GRand *random)
{
    return below(random, 8) ? floor(pow(2, g_rand_double_range(random, 0, 45))) : 0;
}

static struct amount any_amount(GRand *random)
{
    struct amount amount = {any_figure(random), .estimated = g_rand_boolean(random)};

    if (amount.estimated) {
        amount.variance = any_figure(random);
        amount.under = any_figure(random);
        amount.over = any_figure(random);
    }
    return amount;
}

static void fill_tally(struct tally *tally, GRand *random)
{
    tally->calls = any_amount(random);
    tally->bytes = any_amount(random);
    tally->usable = any_amount(random);
}

static void fill_holding(struct holding *holding, GRand *random)
{
    holding->blocks = any_amount(random);
    holding->bytes = any_amount(random);
    holding->peak_bytes = any_amount(random);
    holding->temporary_calls = any_amount(random);
    holding->allocated_bytes = any_amount(random);
    holding->young_blocks = any_figure(random);
    for (unsigned step = below(random, HOLDING_STEPS + 1); step--;) {
        holding->born[step] = (float)any_figure(random);
        holding->history[step] = (float)any_figure(random);
    }
    holding->verdict.trend = below(random, TREND_GROWING + 1);
    holding->verdict.rate = any_amount(random);
}

static void make_frames(GRand *random)
{
    frames = frames ? frames : g_new(struct frame, FRAME_COUNT);
    for (struct frame *frame = frames; frame < frames + FRAME_COUNT; frame++) {
        *frame = (struct frame){.kind = below(random, FRAME_RUBY + 1), .named = true};
        frame->function = any_name(random);
        frame->file = below(random, 4) ? any_name(random) : nullptr;
        frame->line = frame->file ? below(random, 3) : 0;
        if (frame->kind != FRAME_NATIVE)
            continue;
        frame->module = any_name(random);
        frame->build_id = g_rand_boolean(random) ? text_name("0123abcd") : nullptr;
        frame->offset = 1 + below(random, 3) * (uint64_t)any_figure(random);
        frame->displacement = below(random, 3);
        frame->named = g_rand_boolean(random);
        frame->inlined = !below(random, 4);
    }
}

static void fill_row(struct row *row, const struct process *process, GRand *random)
{
    fill_tally(&row->tally, random);
    // Rows are compared in the order of their bytes.
    row->tally.bytes.value += g_rand_int(random);
    if (process->heap && !row->holding)
        fill_holding(row->holding = g_new0(struct holding, 1), random);
}

static void add_stack(struct process *process, GRand *random)
{
    unsigned depth = below(random, 6);
    struct row *row =
        rows_get(process->stacks, below(random, LAYER_COUNT), g_hash_table_size(process->stacks));
    struct backtrace *backtrace =
        g_atomic_rc_box_alloc0(sizeof(*backtrace) + depth * sizeof(void *));

    row->backtrace = backtrace;
    backtrace->cut = below(random, 4) ? LOSS_NONE : LOSS_STACK_TOO_DEEP + below(random, 4);
    while (backtrace->depth < depth)
        backtrace->frames[backtrace->depth++] = &frames[below(random, FRAME_COUNT)];
    fill_row(row, process, random);
}

// The sums that `serve` gives have no pid, and a program that execs itself keeps all its names.
static struct about any_about(GRand *random, unsigned id)
{
    struct about about = {.id = id, .pid = (int)below(random, 3), .comm = any_name(random)};

    about.container = g_rand_boolean(random) ? any_name(random) : nullptr;
    about.layers = below(random, LAYER_BIT(LAYER_COUNT));
    about.has_sampler = g_rand_boolean(random);
    about.ended = g_rand_boolean(random);
    about.rss = (int64_t)any_figure(random) - 1;
    about.rss_growth = g_rand_boolean(random) ? NAN : -any_figure(random);
    return about;
}

static struct process *any_process(GRand *random, struct measures measures, unsigned id)
{
    struct about about = any_about(random, id);
    struct process *process = process_new(&about);

    process->seconds = g_rand_double_range(random, 0, 100);
    process->cost_ns = any_figure(random);
    fill_tally(&process->total, random);
    process->oversize_calls = any_amount(random);
    process->lost[1 + below(random, LOSS_COUNT - 1)] = any_amount(random);
    if (measures.live && below(random, 4)) {
        process->heap = g_new0(struct heap, 1);
        process->heap->seconds = process->seconds;
        process->heap->has_ended = about.ended;
        process->heap->lifetimes[below(random, LIFETIME_ROWS)] = any_amount(random);
        fill_holding(&process->heap->total, random);
    }
    for (unsigned left = below(random, 10); left--;) {
        enum layer layer = below(random, LAYER_COUNT);
        struct size_class class =
            size_row_of(measures.by_class, layer, (uint64_t)any_figure(random));
        struct row *row = rows_get(process->sizes, layer, class.min);
        row->max = class.max;
        fill_row(row, process, random);
    }
    for (unsigned left = measures.stacks ? below(random, 20) : 0; left--;)
        add_stack(process, random);
    for (unsigned left = below(random, 3); left--;)
        notices_add(process->notices, "not_covered", any_name(random));
    return process;
}

static struct measures any_measures(GRand *random)
{
    unsigned bits = below(random, 8);
    return (struct measures){
        .by_class = bits & 1, .stacks = bits & 6, .live = bits & 4, .native = true};
}

static Profile *any_profile(GRand *random, struct measures measures)
{
    Profile *profile = profile_new(measures);

    profile->seconds = 100;
    profile->timestamp_us = 1800000000000000;
    profile->lost[LOSS_PROCESS_EVENT] = any_amount(random);
    for (unsigned id = below(random, 8); id; id--)
        g_ptr_array_add(profile->processes, any_process(random, measures, id));
    profile_sift(profile, &(struct filter){}, true);
    return profile;
}

static Loaded *copy_of(const Profile *profile)
{
    return save_and_load((struct saved){"stacks", .profile = profile});
}

static void any_profile_comes_back_whole(void **state)
{
    EACH_SEED(random, SEEDS)
    {
        make_frames(random);
        g_autoptr(Profile) profile = any_profile(random, any_measures(random));
        g_autoptr(Loaded) loaded = copy_of(profile);
        same_profile(profile, loaded->profile);
    }
}

static void same_tallies(GHashTable *left, GHashTable *right)
{
    assert_int_equal(g_hash_table_size(left), g_hash_table_size(right));
    table_each(struct row, a, left) {
        const struct row *b = rows_get(right, a->layer, a->key);
        SAME_TALLY(tally);
    }
}

static void add_all(struct process *sum, const Profile *profile)
{
    pointers_each(struct process, process, profile->processes)
        process_add(sum, process);
}

// Of all its processes together. Live heaps are left out, since the later one is kept.
static void has_counts_of(const Profile *profile, const struct process *a)
{
    struct process *b = process_new(&a->about);

    add_all(b, profile);
    SAME(cost_ns), SAME_TALLY(total), SAME_AMOUNT(oversize_calls);
    same_losses(a->lost, b->lost);
    same_tallies(a->sizes, b->sizes);
    same_tallies(a->stacks, b->stacks);
    process_free(b);
}

static void a_merge_in_any_order_has_all_the_calls(void **state)
{
    EACH_SEED(random, SEEDS)
    {
        struct measures measures = any_measures(random);
        g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func((GDestroyNotify)loaded_free);
        struct process *all = process_new(&(struct about){});
        unsigned processes = 0;

        make_frames(random);
        while (files->len < MOST_MERGED) {
            g_autoptr(Profile) profile = any_profile(random, measures);
            g_ptr_array_add(files, copy_of(profile));
            add_all(all, profile);
        }
        for (int order = 0; order < MOST_MERGED; order++) {
            g_autoptr(Profile) sum = profile_new(measures);
            g_autoptr(Merger) merger = merger_new(sum, false);
            pointers_each(Loaded, file, files)
                merger_add(merger, file->profile);
            has_counts_of(sum, all);
            assert_true(!order || sum->processes->len == processes);
            processes = sum->processes->len;
            g_ptr_array_add(files, g_ptr_array_steal_index(files, below(random, files->len - 1)));
        }
        process_free(all);
    }
}

static void assert_empty(GArray *changes)
{
    assert_int_equal(changes->len, 0);
    g_array_unref(changes);
}

static void assert_no_change(const Profile *now, const Profile *base)
{
    g_autoptr(GArray) pairs = profile_pairs(now, base, WEIGHT_BYTES);

    assert_int_equal(pairs->len, now->processes->len);
    array_each(struct pair, pair, pairs) {
        assert_true(pair->now && pair->base);
        for (enum weight weight = 0; weight < WEIGHT_COUNT; weight++)
            assert_true(change_difference(&pair->total, weight).value == 0);
        assert_empty(pair_sizes(pair, WEIGHT_BYTES));
        for (enum by by = 0; by < BY_COUNT; by++) {
            assert_empty(pair_code(pair, by, false, WEIGHT_BYTES));
            assert_empty(pair_code(pair, by, true, WEIGHT_BYTES));
        }
    }
}

static void nothing_has_changed_since_its_own_file(void **state)
{
    EACH_SEED(random, SEEDS)
    {
        make_frames(random);
        g_autoptr(Profile) profile = any_profile(random, any_measures(random));
        g_autoptr(Loaded) loaded = copy_of(profile);
        for (enum group group = 0; group < GROUP_COUNT; group++) {
            g_autoptr(Profile) now = profile_arranged(profile, group, SORT_BYTES);
            g_autoptr(Profile) base = profile_arranged(loaded->profile, group, SORT_CALLS);
            assert_no_change(now, base);
        }
    }
}

UNIT_MAIN(cmocka_unit_test(any_profile_comes_back_whole),
          cmocka_unit_test(a_merge_in_any_order_has_all_the_calls),
          cmocka_unit_test(nothing_has_changed_since_its_own_file))
