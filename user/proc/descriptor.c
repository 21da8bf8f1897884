#include "proc/descriptor.h"

#include "base/scope.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct descriptor_path descriptor_path(int fd)
{
    struct descriptor_path path;
    g_snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

int descriptor_reopen(int handle)
{
    struct stat status;
    if (handle < 0 || fstat(handle, &status) || !S_ISREG(status.st_mode))
        return -1;
    // Without O_NONBLOCK, its owner could hold us up with a lease.
    return open(descriptor_path(handle).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

dev_t descriptor_memfd_device(void)
{
    auto_fd own = memfd_create("", MFD_CLOEXEC);
    struct stat status;
    return fstat(own, &status) ? 0 : status.st_dev;
}

int descriptor_reopen_new_memfd(int handle)
{
    struct stat status;

    if (fstat(handle, &status) || status.st_dev != descriptor_memfd_device() || status.st_size)
        return -1;
    return open(descriptor_path(handle).text, O_RDWR | O_CLOEXEC | O_NONBLOCK);
}
