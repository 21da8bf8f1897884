#include "proc/cgroup_tree.h"

#include "base/scope.h"
#include "proc/rows.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>

GPtrArray *cgroup_children(const char *directory)
{
    GPtrArray *children = g_ptr_array_new_with_free_func(g_free);
    DIR *entries = opendir(directory);

    for (struct dirent *entry; entries && (entry = readdir(entries));)
        if (entry->d_type == DT_DIR && !g_str_equal(entry->d_name, ".") &&
            !g_str_equal(entry->d_name, ".."))
            g_ptr_array_add(children, g_build_filename(directory, entry->d_name, nullptr));
    if (entries)
        closedir(entries);
    return children;
}

// With no recursion, since whoever owns a delegated cgroup chooses how deep it goes.
GPtrArray *cgroup_tree(const char *directory)
{
    GPtrArray *all = g_ptr_array_new_with_free_func(g_free);
    struct stat status;

    if (!access(directory, F_OK))
        g_ptr_array_add(all, g_strdup(directory));
    for (unsigned i = 0; i < all->len; i++)
        if (!stat(all->pdata[i], &status) && status.st_nlink != 2) // or it holds no directory
            g_ptr_array_extend_and_steal(all, cgroup_children(all->pdata[i]));
    return all;
}

void cgroup_own_members(const char *directory, GArray *pids)
{
    g_auto(GStrv) lines = rows_read_lines(directory, "cgroup.procs");

    for (char **line = lines; *line; line++) {
        int pid = (int)strtol(*line, nullptr, 10);
        if (pid > 0) // 0 stands for a process outside our PID namespace
            g_array_append_val(pids, pid);
    }
}

bool cgroup_members(const char *directory, GArray *pids)
{
    g_autoptr(GPtrArray) tree = cgroup_tree(directory);

    pointers_each(char, path, tree)
        cgroup_own_members(path, pids);
    return tree->len;
}
