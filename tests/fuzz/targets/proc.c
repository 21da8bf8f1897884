// The files of /proc, cgroups and container runtimes. The input holds each of `paths` in turn, with
// form feeds between them.
#include "tests/fuzz/fuzz.h"

#include "proc/cgroup.h"
#include "proc/cgroup_tree.h"
#include "proc/container.h"
#include "proc/mappings.h"
#include "proc/process.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>

#define PID 2000000000 // above any real one
#define PROC "/proc/" G_STRINGIFY(PID) "/"
#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static const char *const paths[] = {
    PROC "stat",
    PROC "statm",
    PROC "status",
    PROC "smaps",
    PROC "cmdline",
    PROC "environ",
    PROC "cgroup",
    "/proc/self/cgroup",
    "/proc/self/mountinfo",
    "/cg/a/cgroup.procs",
    "/cg/a/memory.max",
    "/cg/a/memory.current",
    "/cg/a/memory.limit_in_bytes",
    "/cg/a/memory.stat",
    "/etc/docker/daemon.json",
    "/var/lib/docker/containers/" ID "/config.v2.json",
    "/run/containerd/io.containerd.runtime.v2.task/k8s.io/" ID "/config.json",
    "/var/lib/containers/storage/overlay-containers/containers.json",
    "/run/runc/web/state.json",
};

static char *root;
static int files[G_N_ELEMENTS(paths)];

// The linker sends these two here, since the readers of /proc/PID take no other root.
int __real_open(const char *path, int flags, mode_t mode);
gboolean __real_g_file_get_contents(const char *path, char **text, gsize *length, GError **error);

static char *redirect(const char *path)
{
    return g_strconcat(g_str_has_prefix(path, PROC) ? root : "", path, nullptr);
}

int __wrap_open(const char *path, int flags, mode_t mode)
{
    g_autofree char *real = redirect(path);
    return __real_open(real, flags, mode);
}

gboolean __wrap_g_file_get_contents(const char *path, char **text, gsize *length, GError **error)
{
    g_autofree char *real = redirect(path);
    return __real_g_file_get_contents(real, text, length, error);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
    return remove(path);
}

__attribute__((destructor)) static void remove_root(void)
{
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

__attribute__((constructor)) static void make_root(void)
{
    root = g_dir_make_tmp("heapsnoop-XXXXXX", nullptr);
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
        g_autofree char *path = g_strconcat(root, paths[i], nullptr);
        g_autofree char *folder = g_path_get_dirname(path);
        g_mkdir_with_parents(folder, 0700);
        files[i] = __real_open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
    }
}

static void fill_files(const uint8_t *data, size_t size)
{
    for (size_t i = 0, at = 0; i < G_N_ELEMENTS(paths); i++) {
        size_t length = 0;
        while (at + length < size && data[at + length] != '\f')
            length++;
        (void)!ftruncate(files[i], 0);
        append(files[i], data + at, length);
        at = MIN(at + length + 1, size);
    }
}

static void read_process(void)
{
    g_autoptr(GArray) mappings = mappings_read(PID, nullptr);
    uint64_t end = 0;

    // They are searched by halves.
    array_each(struct mapping, mapping, mappings) {
        g_assert(end <= mapping->start && mapping->start <= mapping->end);
        end = mapping->end;
    }
    proc_stat_of(PID, &(struct proc_stat){});
    proc_identity_of(PID, &(struct proc_identity){});
    proc_process_of(PID);
    proc_user_of(PID, &(uid_t){});
    g_strfreev(proc_arguments(PID));
    g_free(proc_environment(PID, "HOME"));
}

static void read_cgroup(void)
{
    struct cgroups *cgroups = cgroups_open(root);
    struct containers *containers = containers_open(root);
    g_autofree char *cgroup = cgroup_of(cgroups, PID);
    g_autofree char *folder = cgroup ? cgroup_find(cgroups, cgroup, nullptr) : nullptr;
    g_autoptr(GArray) members = g_array_new(false, false, sizeof(int));
    struct cgroup_memory memory = cgroup_memory_of(cgroups, PID);

    g_assert(memory.limit ? memory.room <= memory.limit : memory.room == UINT64_MAX);
    if (folder)
        cgroup_members(folder, members);
    if (cgroup) {
        struct container container = container_of(containers, cgroup);
        g_assert(!container.name || !strchr(container.name, '\033'));
        container_matches(&container, "cart-0/app");
    }
    containers_free(containers);
    cgroups_free(cgroups);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fill_files(data, size);
    read_process();
    read_cgroup();
    return 0;
}
