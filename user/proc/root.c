#include "proc/root.h"

#include "base/scope.h"
#include "proc/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#define MOST_TRIES 8

int root_open(int pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/root", pid);
    return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

const char *root_inner_path(int root, const char *path)
{
    g_autofree char *prefix = g_file_read_link(descriptor_path(root).text, nullptr);
    return prefix && g_str_has_prefix(path, prefix) && path[strlen(prefix)] == '/'
               ? path + strlen(prefix)
               : path;
}

static int resolve(int root, const char *path, int flags)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC | flags,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int handle, tries = 0;

    // The kernel gives up on a ".." if anything on the host is renamed or mounted meanwhile.
    do
        handle = (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
    while (handle < 0 && errno == EAGAIN && ++tries < MOST_TRIES);
    return handle;
}

// The kernel's own files pass for regular, but reading one may block, or consume what it holds.
static bool holds_data(int handle)
{
    struct stat status;
    struct statfs system;
    return !fstat(handle, &status) && status.st_size && !fstatfs(handle, &system) &&
           system.f_type != PROC_SUPER_MAGIC && system.f_type != SYSFS_MAGIC &&
           system.f_type != DEBUGFS_MAGIC;
}

static int open_data(int root, const char *path, int flags)
{
    auto_fd handle = resolve(root, path, flags);
    return handle >= 0 && holds_data(handle) ? descriptor_reopen(handle) : -1;
}

int root_open_folder(int root, const char *path)
{
    return resolve(root, path, O_DIRECTORY);
}

int root_open_file(int root, const char *path)
{
    return open_data(root, path, 0);
}

int root_open_entry(int folder, const char *name)
{
    return open_data(folder, name, O_NOFOLLOW);
}
