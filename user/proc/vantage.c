#include "proc/vantage.h"

#include "base/scope.h"
#include "proc/descriptor.h"
#include "proc/process.h"
#include "proc/root.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#define MOST_MOUNTS 20000
#define MOST_POINTS 4096
#define POINT_FIELD 4

static void read_points(Vantage *vantage)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/mountinfo", vantage->pid);
    FILE *file = fopen(path, "re");
    char *line = nullptr;
    size_t room = 0;

    for (int count = 0; file && count < MOST_MOUNTS && vantage->points->len < MOST_POINTS &&
                        getline(&line, &room, file) > 0;
         count++) {
        if (!strstr(line, " - tmpfs ") && !strstr(line, " - rootfs "))
            continue;
        g_auto(GStrv) fields = g_strsplit(line, " ", POINT_FIELD + 2);
        if (g_strv_length(fields) > POINT_FIELD)
            g_ptr_array_add(vantage->points, g_strcompress(fields[POINT_FIELD]));
    }
    vantage->is_cut = file && !feof(file);
    free(line);
    if (file)
        fclose(file);
}

static bool is_ours(int namespace)
{
    struct stat theirs, ours;
    return !fstat(namespace, &theirs) && !stat("/proc/self/ns/mnt", &ours) &&
           theirs.st_ino == ours.st_ino;
}

Vantage *vantage_open(int pid)
{
    Vantage *vantage = g_new(Vantage, 1);

    *vantage = (Vantage){pid, root_open(pid), proc_open(pid, "ns/mnt"),
                         .points = g_ptr_array_new_with_free_func(g_free)};
    if (vantage->root < 0 || vantage->namespace < 0) {
        vantage_free(vantage);
        return nullptr;
    }
    if (is_ours(vantage->namespace)) {
        vantage->root_path = g_file_read_link(descriptor_path(vantage->root).text, nullptr);
        close_fd(&vantage->root);
        close_fd(&vantage->namespace);
    }
    read_points(vantage);
    return vantage;
}

void vantage_free(Vantage *vantage)
{
    if (!vantage)
        return;
    close_fd(&vantage->root);
    close_fd(&vantage->namespace);
    g_ptr_array_unref(vantage->points);
    g_free(vantage->root_path);
    g_free(vantage);
}

// A mount belongs to one namespace.
uint64_t vantage_key(int pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/root", pid);
    struct statx status;

    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_INO | STATX_MNT_ID, &status))
        return 0;
    return status.stx_mnt_id << 32 ^ status.stx_ino;
}

int vantage_open_point(const Vantage *vantage, const char *point)
{
    auto_fd own =
        vantage->root_path ? open(vantage->root_path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    int folder = root_open_folder(vantage->root_path ? own : vantage->root, point);
    struct statfs system;

    if (folder >= 0 && (fstatfs(folder, &system) || system.f_type != TMPFS_MAGIC))
        close_fd(&folder);
    return folder;
}
