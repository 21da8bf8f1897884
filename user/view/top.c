#include "view/top.h"

#include "base/scope.h"
#include "base/text.h"
#include "view/words.h"

#include <string.h>

void top_init(struct top *top, enum group group, enum sort sort, unsigned most_rows)
{
    *top = (struct top){.group = group,
                        .sort = sort,
                        .row_sort = sort == SORT_CALLS ? SORT_CALLS : SORT_BYTES,
                        .most_rows = most_rows,
                        .filter = g_string_new(nullptr),
                        .history = history_new(),
                        .page = 1};
}

void top_clear(struct top *top)
{
    g_string_free(top->filter, true);
    history_free(top->history);
    profile_free(top->period);
    profile_free(top->pending);
    profile_free(top->rows);
    process_free(top->opened);
    text_release(top->selected_name);
}

static bool passes_filter(const struct top *top, const struct process *process)
{
    const struct about *about = &process->about;
    g_autofree char *text =
        g_strdup_printf("%d %s %s %s", about->pid, about->comm,
                        about->container ? about->container : "", words_runtime(process));
    return strcasestr(text, top->filter->str);
}

static void arrange(struct top *top)
{
    profile_free(top->rows);
    top->rows = profile_arranged(top->period, top->group, top->sort);
    GPtrArray *rows = top->rows->processes;
    g_autoptr(GHashTable) passing = g_hash_table_new(nullptr, nullptr);

    pointers_each(struct process, process, top->period->processes)
        if (top->filter->len && passes_filter(top, process))
            g_hash_table_add(passing, GSIZE_TO_POINTER(group_key(process, top->group)));
    for (unsigned i = rows->len; top->filter->len && i--;)
        if (!g_hash_table_contains(passing,
                                   GSIZE_TO_POINTER(group_key(rows->pdata[i], top->group))))
            g_ptr_array_remove_index(rows, i);
    if (top->most_rows && !top->opened && rows->len > top->most_rows)
        g_ptr_array_set_size(rows, (int)top->most_rows);
}

static void choose_stacks(struct process *process, bool touches)
{
    table_each(struct row, row, process->stacks)
        if ((row->layer == LAYER_TOUCH) != touches)
            g_hash_table_iter_remove(&row_at);
}

static void refresh_opened(struct top *top)
{
    struct process *total = history_total(top->history, top->group, top->selected);
    if (total) {
        process_free(top->opened);
        top->opened = total;
        choose_stacks(total, top->shows_touches);
    }
}

static void show_pending(struct top *top)
{
    profile_free(top->period);
    top->period = g_steal_pointer(&top->pending);
    if (top->opened)
        refresh_opened(top);
    arrange(top);
}

void top_update(struct top *top, Profile *period)
{
    bool lists_processes = top->group == GROUP_PROCESS;

    history_add(top->history, period, lists_processes && top->has_selection ? top->selected : 0);
    if (lists_processes)
        history_recall_ended(top->history, period);
    profile_free(top->pending);
    top->pending = period;
    if (!top->is_paused)
        show_pending(top);
}

int top_selected_index(const struct top *top)
{
    const GPtrArray *rows = top->rows->processes;
    for (unsigned i = 0; top->has_selection && i < rows->len; i++)
        if (group_key(rows->pdata[i], top->group) == top->selected)
            return (int)i;
    return rows->len && !top->opened ? 0 : -1;
}

static void move(struct top *top, int lines)
{
    const GPtrArray *rows = top->rows->processes;

    if (top->opened || top->shows_help || top->objects_pid) {
        top->scroll = MAX(0, top->scroll + lines);
    } else if (rows->len) {
        int index = CLAMP(top_selected_index(top) + lines, 0, (int)rows->len - 1);
        const struct process *row = rows->pdata[index];
        top->selected = group_key(row, top->group);
        text_replace(&top->selected_name, group_name(row, top->group));
        top->has_selection = true;
    }
}

static void close_opened(struct top *top)
{
    process_free(g_steal_pointer(&top->opened));
    top->shows_touches = false;
    top->scroll = 0;
}

static void edit_filter(struct top *top, int key)
{
    GString *filter = top->filter;

    top->is_filtering = key != TOP_KEY_ENTER && key != TOP_KEY_ESCAPE;
    if (key == TOP_KEY_ESCAPE)
        g_string_truncate(filter, 0);
    else if (key == TOP_KEY_ERASE && filter->len)
        g_string_truncate(filter, g_utf8_prev_char(filter->str + filter->len) - filter->str);
    else if (key > 0 && g_unichar_isprint(key))
        g_string_append_unichar(filter, key);
    arrange(top);
}

static int distance(const struct top *top, int key)
{
    switch (key) {
    case TOP_KEY_UP:
    case 'k':
        return -1;
    case TOP_KEY_DOWN:
    case 'j':
        return 1;
    case TOP_KEY_PAGE_UP:
        return -top->page;
    case TOP_KEY_PAGE_DOWN:
        return top->page;
    case TOP_KEY_HOME:
        return -G_MAXINT / 4;
    case TOP_KEY_END:
        return G_MAXINT / 4;
    default:
        return 0;
    }
}

// Of a group, those of its largest member.
static void open_objects(struct top *top)
{
    int64_t most = -1;

    if (!top->opened)
        move(top, 0);
    pointers_each(struct process, process, top->period->processes) {
        if (top->has_selection && group_key(process, top->group) == top->selected &&
            process->about.rss > most) {
            most = process->about.rss;
            top->objects_pid = process->about.pid;
        }
    }
    top->scroll = 0;
}

static bool is_covered(const struct process *process)
{
    static const char *const gaps[] = {"not_covered", "no_allocator", "no_access", nullptr};

    array_each(struct notice, notice, process->notices)
        if (g_strv_contains(gaps, notice->code))
            return false;
    return true;
}

static void command(struct top *top, int key)
{
    if (top->opened && (key == TOP_KEY_ENTER || key == TOP_KEY_ESCAPE)) {
        close_opened(top);
    } else if (key == TOP_KEY_ENTER && top->rows->processes->len) {
        move(top, 0);
        top->shows_touches = !is_covered(top->rows->processes->pdata[top_selected_index(top)]);
        refresh_opened(top);
    } else if (key == 't' && top->opened) {
        top->shows_touches = !top->shows_touches;
        top->scroll = 0;
        refresh_opened(top);
    } else if (key == TOP_KEY_ESCAPE) {
        g_string_truncate(top->filter, 0);
    } else if ((key == 's' || key == 'S') && top->opened) {
        top->row_sort = top->row_sort == SORT_BYTES ? SORT_CALLS : SORT_BYTES;
    } else if (key == 'b' && top->opened) {
        top->by = (top->by + 1) % BY_COUNT;
        top->scroll = 0;
    } else if (key == 's' || key == 'S') {
        top->sort = (top->sort + (key == 's' ? 1 : SORT_COUNT - 1)) % SORT_COUNT;
        top->row_sort = top->sort == SORT_CALLS ? SORT_CALLS : SORT_BYTES;
    } else if (key == 'g' || key == '/') {
        close_opened(top);
        top->is_filtering = key == '/';
        top->group = (top->group + (key == 'g')) % GROUP_COUNT;
        top->has_selection &= key != 'g';
    } else if (key == 'w') {
        top->wants_saving = true;
    } else if (key == 'o') {
        open_objects(top);
    } else if (key == ' ') {
        top->is_paused = !top->is_paused;
        if (top->pending && !top->is_paused)
            show_pending(top);
    } else if (key == '?' || key == 'h') {
        top->shows_help = true;
        top->scroll = 0;
    }
    arrange(top);
}

bool top_press(struct top *top, int key)
{
    if (top->is_filtering) {
        edit_filter(top, key);
    } else if (distance(top, key)) {
        move(top, distance(top, key));
    } else if (top->shows_help) {
        top->shows_help = false;
        top->scroll = 0;
    } else if (key == 'q') {
        return false;
    } else if (top->objects_pid) {
        if (key == 'o' || key == TOP_KEY_ESCAPE || key == TOP_KEY_ENTER)
            top->objects_pid = top->scroll = 0;
    } else {
        command(top, key);
    }
    return true;
}

Profile *top_totals(const struct top *top)
{
    Profile *totals = history_profile(top->history, top->pending ? top->pending : top->period);

    pointers_each(struct process, process, totals->processes) {
        choose_stacks(process, false);
        if (g_hash_table_size(process->stacks) && !top->period->measures.stacks) {
            totals->measures.stacks = true;
            notices_add(process->notices, "stacks_partial",
                        "its stacks are only of the time that its row was open in top");
        }
    }
    return totals;
}

GArray *top_focus(const struct top *top)
{
    GArray *pids = g_array_new(false, false, sizeof(int));
    pointers_each(struct process, process, top->period->processes)
        if (top->opened && !process->about.ended && group_key(process, top->group) == top->selected)
            g_array_append_val(pids, process->about.pid);
    return pids;
}
