// Profiles with made-up stacks.
#pragma once

#include "base/scope.h"
#include "base/text.h"
#include "profile/arrange.h"
#include "view/frames.h"

#include "unit.h"

#include <string.h>

static inline struct frame *new_frame(struct frame frame)
{
    static GPtrArray *all; // so that none counts as a leak

    frame.function = text_name(frame.function);
    frame.file = text_name(frame.file);
    frame.module = text_name(frame.module);
    all = all ? all : g_ptr_array_new();
    g_ptr_array_add(all, g_memdup2(&frame, sizeof(frame)));
    return all->pdata[all->len - 1];
}

static inline struct frame *python(const char *function, const char *file, unsigned line)
{
    return new_frame((struct frame){FRAME_PYTHON, function, file, .line = line});
}

// Each has an offset of its own.
static inline struct frame *native(const char *function, const char *module)
{
    static uint64_t offset;
    return new_frame((struct frame){.function = function,
                                    .module = module,
                                    .offset = ++offset,
                                    .displacement = 1,
                                    .named = !strchr(function, '+')});
}

static inline struct frame *with_line(const char *function, const char *file, unsigned line)
{
    struct frame *frame = native(function, "/bin/shop");
    frame->file = text_name(file);
    frame->line = line;
    return frame;
}

static inline struct process *add_process(Profile *profile, int pid)
{
    struct process *process =
        process_new(&(struct about){.id = pid, .pid = pid, .comm = text_name("shop")});
    g_ptr_array_add(profile->processes, process);
    return process;
}

static inline struct row *add_frames(struct process *process, enum layer layer, double calls,
                                     const struct frame *const *list)
{
    static uint64_t id;
    struct row *row = rows_get(process->stacks, layer, ++id);
    unsigned depth = 0;

    while (list[depth])
        depth++;
    row->backtrace = g_atomic_rc_box_alloc0(sizeof(struct backtrace) + depth * sizeof(void *));
    row->backtrace->depth = depth;
    memcpy(row->backtrace->frames, list, depth * sizeof(void *));
    row->tally = (struct tally){.calls = amount_exact(calls), .bytes = amount_exact(10 * calls)};
    tally_add(&process->total, &row->tally);
    tally_add(&rows_get(process->sizes, layer, 8)->tally, &row->tally);
    return row;
}

static inline Profile *start(void)
{
    return profile_new((struct measures){.stacks = true});
}

static inline void assert_stacks(const struct process *process, const char *expected)
{
    g_autoptr(GPtrArray) rows = process_stacks(process, SORT_CALLS);
    g_autoptr(GHashTable) known = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
    g_autoptr(GString) text = g_string_new(nullptr);

    pointers_each(struct row, row, rows) {
        g_autofree char *joined = frames_joined(row->backtrace, known);
        g_string_append_printf(text, "%.0f %s\n", row->tally.calls.value, joined);
    }
    assert_string_equal(text->str, expected);
}

#define ADD(process, layer, calls, ...)                                                            \
    add_frames(process, layer, calls, (const struct frame *[]){__VA_ARGS__, nullptr})
