// A line for each stack, outermost frame first, as flame graph tools read it.
#include "view/view.h"

#include "base/scope.h"
#include "view/frames.h"
#include "view/words.h"

#include <math.h>
#include <string.h>

struct line {
    double base, now;
    char text[];
};

struct folder {
    const struct view *view;
    GHashTable *frames; // their words
    GPtrArray *lines;
    GString *text;
};

static const char *words_of(struct folder *folder, const struct frame *frame)
{
    char *words = g_hash_table_lookup(folder->frames, frame);
    if (!words) {
        words = frame_folded(frame, folder->view->by);
        g_hash_table_insert(folder->frames, (void *)frame, words);
    }
    return words;
}

static void append_stack(struct folder *folder, const struct backtrace *backtrace)
{
    const char *outer = nullptr;

    if (backtrace->cut) {
        g_autofree char *cut = frames_cut(backtrace);
        g_string_append(g_string_append_c(folder->text, ';'), cut);
    }
    for (unsigned i = backtrace->depth; i--;) {
        const char *words = words_of(folder, backtrace->frames[i]);
        if (folder->view->by < BY_FILE || g_strcmp0(words, outer) != 0)
            g_string_append(g_string_append_c(folder->text, ';'), words);
        outer = words;
    }
}

static void add_process(struct folder *folder, const struct process *process, const char *root,
                        bool is_base)
{
    const struct view *view = folder->view;
    g_autoptr(GPtrArray) rows = process_stacks(process, view->sort);
    g_autofree char *name = frame_folded(&(struct frame){.function = root}, BY_FUNCTION);

    // A stack that was cut off one side would look like a change.
    for (unsigned i = 0; i < (view->base ? rows->len : view_stack_count(view, rows->len)); i++) {
        const struct row *row = rows->pdata[i];
        double value = weigh(&row->tally, row->holding, view->weight).value;
        if (!value || !row_has_weight(process, row))
            continue;
        g_string_assign(folder->text, name);
        append_stack(folder, row->backtrace);
        struct line *line = g_malloc0(sizeof(*line) + folder->text->len + 1);
        memcpy(line->text, folder->text->str, folder->text->len);
        g_ptr_array_add(folder->lines, line);
        *(is_base ? &line->base : &line->now) = value;
    }
}

static const char *root_of(const Profile *profile, unsigned index)
{
    const struct about *about = &((struct process *)profile->processes->pdata[index])->about;

    if (profile->group != GROUP_CONTAINER)
        return about->comm;
    return about->container ? about->container : "(host)";
}

static int compare_lines(const void *left, const void *right)
{
    return strcmp((*(struct line *const *)left)->text, (*(struct line *const *)right)->text);
}

// Layers, and processes of one name, share their lines.
static void write_lines(FILE *out, GPtrArray *lines, bool has_base)
{
    g_ptr_array_sort(lines, compare_lines);
    for (unsigned i = 0; i < lines->len; i++) {
        const struct line *line = lines->pdata[i];
        if (i + 1 < lines->len && !compare_lines(&lines->pdata[i], &lines->pdata[i + 1])) {
            struct line *next = lines->pdata[i + 1];
            next->base += line->base;
            next->now += line->now;
            continue;
        }
        fputs(line->text, out);
        if (has_base)
            fprintf(out, " %.0f", round(line->base));
        fprintf(out, " %.0f\n", round(line->now));
    }
}

void view_folded(FILE *out, const Profile *profile, const struct view *view)
{
    g_autoptr(GHashTable) frames = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GString) text = g_string_new(nullptr);
    struct folder folder = {view, frames, lines, text};
    const Profile *base = view->base;

    for (unsigned i = 0; i < profile->processes->len; i++)
        add_process(&folder, profile->processes->pdata[i], root_of(profile, i), false);
    for (unsigned i = 0; base && i < base->processes->len; i++) {
        bool is_lone_pair = profile->processes->len == 1 && base->processes->len == 1;
        add_process(&folder, base->processes->pdata[i], root_of(is_lone_pair ? profile : base, i),
                    true);
    }
    write_lines(out, lines, base);
}
