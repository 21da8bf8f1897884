#include "cli/collection.h"

#include "base/scope.h"
#include "base/text.h"
#include "profile/merge.h"
#include "profile/outlook.h"
#include "profile/sift.h"

struct file {
    const char *path;
    Loaded *loaded;
};

static void clear_file(void *data)
{
    loaded_free(((struct file *)data)->loaded);
}

static int oldest_first(const void *left, const void *right)
{
    const struct file *a = left, *b = right;
    return COMPARE(a->loaded->profile->timestamp_us, b->loaded->profile->timestamp_us);
}

static bool merge(Merger *merger, const struct file *first, struct file *later, GError **error)
{
    Loaded *sum = first->loaded, *part = later->loaded;
    const char *mismatch = !sum->censuses != !part->censuses
                               ? "a census"
                               : profile_mismatch(sum->profile, part->profile);

    if (mismatch)
        return fail(error, "cannot merge %s and %s, since only one has %s; report each alone",
                    first->path, later->path, mismatch);
    merger_add(merger, part->profile);
    if (part->censuses)
        g_ptr_array_extend_and_steal(sum->censuses, g_steal_pointer(&part->censuses));
    g_ptr_array_extend_and_steal(sum->frames, part->frames);
    part->frames = g_ptr_array_new();
    g_clear_pointer(&later->loaded, loaded_free);
    return true;
}

static bool merge_into_first(GArray *files, GError **error)
{
    struct file *first = &g_array_index(files, struct file, 0);
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);

    for (unsigned i = files->len; i--;)
        profile_drop_superseded(first[i].loaded->profile, seen);

    g_autoptr(Merger) merger = merger_new(first->loaded->profile, false);
    for (unsigned i = 1; i < files->len; i++)
        if (!merge(merger, first, first + i, error))
            return false;
    if (first->loaded->censuses)
        censuses_keep_latest(first->loaded->censuses);
    return true;
}

static bool is_wanted(const struct about *about, const struct target *target)
{
    bool has_pid = !target->pids;

    for (unsigned i = 0; !has_pid && i < target->pids->len; i++)
        has_pid = g_array_index(target->pids, int, i) == about->pid;
    return has_pid && (!target->comm || about->comm == text_name(target->comm)) &&
           (!target->container || about->container == text_name(target->container));
}

static void keep_wanted(Loaded *loaded, const struct target *target)
{
    GPtrArray *processes = loaded->profile->processes, *censuses = loaded->censuses;

    for (unsigned i = processes->len; i--;)
        if (!is_wanted(&((struct process *)processes->pdata[i])->about, target))
            g_ptr_array_remove_index(processes, i);
    for (unsigned i = censuses ? censuses->len : 0; i--;)
        if (!is_wanted(&((Census *)censuses->pdata[i])->about, target))
            g_ptr_array_remove_index(censuses, i);
}

static void apply_filter(Profile *profile, const struct filter *filter)
{
    bool was_native = profile->measures.native, has_kept = false;

    // Its wrappers have been folded already, if they were to be.
    profile->measures.native = profile->measures.filtered = true;
    profile_sift(profile, filter, !profile_is_imported(profile));
    profile->measures.native = was_native;
    profile->measures.globs = filter_in_words(filter, profile->measures.globs);
    pointers_each(struct process, process, profile->processes) {
        has_kept |= g_hash_table_size(process->stacks) > 0;
        if (profile->measures.live)
            process_judge(process);
    }
    if (!has_kept)
        notices_add(profile->notices, "no_match", FILTER_NO_MATCH);
}

Loaded *collection_load(const GPtrArray *paths, const struct options *options, GError **error)
{
    g_autoptr(GArray) files = g_array_new(false, false, sizeof(struct file));

    g_array_set_clear_func(files, clear_file);
    pointers_each(char, path, paths) {
        struct file file = {path, pprof_load(path, error)};
        if (!file.loaded)
            return nullptr;
        g_array_append_val(files, file);
    }
    g_array_sort(files, oldest_first);

    struct file *first = &g_array_index(files, struct file, 0);
    if (files->len > 1 && !merge_into_first(files, error))
        return nullptr;
    keep_wanted(first->loaded, &options->session.target);
    if (!options->filter.include && !options->filter.exclude)
        return g_steal_pointer(&first->loaded);
    if (!first->loaded->profile->measures.stacks) {
        (void)fail(error, "%s has no stacks for --include or --exclude to choose from",
                   first->path);
        return nullptr;
    }
    apply_filter(first->loaded->profile, &options->filter);
    return g_steal_pointer(&first->loaded);
}
