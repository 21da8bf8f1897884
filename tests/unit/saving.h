// Saves a profile, loads it, and compares the two field by field.
#pragma once

#include "pprof/pprof.h"
#include "profile/arrange.h"

#include <math.h>
#include <unistd.h>

#include "unit.h"

static Loaded *save_and_load(struct saved saved)
{
    g_autofree char *path = nullptr;

    close(g_file_open_tmp(nullptr, &path, nullptr));
    assert_true(pprof_save(path, &saved, nullptr));
    Loaded *loaded = pprof_load(path, nullptr);
    unlink(path);
    assert_non_null(loaded);
    assert_string_equal(loaded->command, saved.command);
    return loaded;
}

#define SAME(field) assert_true(a->field == b->field)
#define SAME_BYTES(field) assert_memory_equal(&a->field, &b->field, sizeof(a->field))

// Asserts that both are there or neither is.
static bool are_there(const void *a, const void *b)
{
    assert_int_equal(!a, !b);
    return a && b;
}

static void same_amount(const struct amount *a, const struct amount *b)
{
    SAME(value), SAME(variance), SAME(under), SAME(over), SAME(estimated);
}

#define SAME_AMOUNT(field) same_amount(&a->field, &b->field)
#define SAME_TALLY(field)                                                                          \
    (SAME_AMOUNT(field.calls), SAME_AMOUNT(field.bytes), SAME_AMOUNT(field.usable))

static void same_losses(const struct amount *a, const struct amount *b)
{
    for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
        same_amount(&a[loss], &b[loss]);
}

static void same_holding(const struct holding *a, const struct holding *b)
{
    if (!are_there(a, b))
        return;
    SAME_AMOUNT(blocks), SAME_AMOUNT(bytes), SAME_AMOUNT(peak_bytes), SAME_AMOUNT(temporary_calls);
    SAME_AMOUNT(allocated_bytes), SAME_BYTES(born), SAME_BYTES(history), SAME(verdict.trend);
    SAME(young_blocks);
    SAME(verdict.has_surviving), SAME_AMOUNT(verdict.surviving), SAME_AMOUNT(verdict.rate);
}

static void same_about(const struct about *a, const struct about *b)
{
    SAME(id), SAME(pid), SAME(ns_pid), SAME(start_time), SAME(comm), SAME(container), SAME(runtime);
    SAME(layers), SAME(has_sampler), SAME(ended), SAME(rss), SAME(memory_limit);
    assert_true(a->rss_growth == b->rss_growth || (isnan(a->rss_growth) && isnan(b->rss_growth)));
    SAME_BYTES(recent_rss), SAME(has_room), SAME(memory_room), SAME_AMOUNT(seconds_to_limit);
}

static void same_elements(GArray *a, GArray *b)
{
    if (!are_there(a, b))
        return;
    SAME(len);
    assert_memory_equal(a->data, b->data, a->len * g_array_get_element_size(a));
}

static void same_census(const Census *a, const Census *b)
{
    if (!are_there(a, b))
        return;
    same_about(&a->about, &b->about);
    SAME(anonymous), SAME(swapped), SAME(torn), SAME(coverage), SAME(paused_seconds);
    SAME(growth_seconds), same_elements(a->notices, b->notices);
    for (enum census_table table = 0; table < TABLE_COUNT; table++) {
        SAME(tables[table]->len);
        assert_memory_equal(*a->tables[table]->pdata, *b->tables[table]->pdata,
                            sizeof(struct census_row));
    }
}

static void same_frame(const struct frame *a, const struct frame *b)
{
    SAME(kind), SAME(function), SAME(file), SAME(line), SAME(module), SAME(build_id), SAME(offset);
    SAME(displacement), SAME(named), SAME(inlined);
}

static void same_rows(GPtrArray *left, GPtrArray *right)
{
    assert_int_equal(left->len, right->len);
    for (unsigned i = 0; i < left->len; i++) {
        const struct row *a = left->pdata[i], *b = right->pdata[i];
        SAME(layer), SAME(max), SAME(charged), SAME_TALLY(tally);
        same_holding(a->holding, b->holding);
        if (!a->backtrace) {
            SAME(key);
            continue;
        }
        SAME(backtrace->cut), SAME(backtrace->depth);
        for (unsigned depth = 0; depth < a->backtrace->depth; depth++)
            same_frame(a->backtrace->frames[depth], b->backtrace->frames[depth]);
    }
    g_ptr_array_unref(left);
    g_ptr_array_unref(right);
}

static void same_heap(const struct heap *a, const struct heap *b)
{
    if (!are_there(a, b))
        return;
    same_holding(&a->total, &b->total);
    SAME(seconds), SAME(has_history), SAME(has_temporaries), SAME(file_rss), SAME(has_ended);
    SAME(followed), SAME(growing), SAME_BYTES(anonymous_rss);
    for (int row = 0; row < LIFETIME_ROWS; row++)
        SAME_AMOUNT(lifetimes[row]);
}

static void same_process(const struct process *a, const struct process *b)
{
    same_about(&a->about, &b->about);
    SAME(seconds), SAME(cost_ns), SAME_TALLY(total), SAME_TALLY(left_out);
    SAME_AMOUNT(oversize_calls);
    same_losses(a->lost, b->lost);
    same_heap(a->heap, b->heap);
    same_census(a->holders, b->holders);
    same_elements(a->notices, b->notices);
    same_elements(a->readings, b->readings);
    same_rows(process_sizes(a), process_sizes(b));
    same_rows(process_stacks(a, SORT_BYTES), process_stacks(b, SORT_BYTES));
}

static void same_profile(const Profile *a, const Profile *b)
{
    SAME(measures.by_class), SAME(measures.stacks), SAME(measures.live), SAME(measures.native);
    SAME(measures.filtered), SAME(measures.touches), SAME(measures.older_ns);
    SAME(measures.globs), SAME(measures.min_size), SAME(measures.max_size);
    SAME(budget_pct), SAME(seconds), SAME(timestamp_us), SAME(processes->len);
    same_losses(a->lost, b->lost);
    same_elements(a->notices, b->notices);
    for (unsigned i = 0; i < a->processes->len; i++)
        same_process(a->processes->pdata[i], b->processes->pdata[i]);
}
