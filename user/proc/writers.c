#include "proc/writers.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/fanotify.h>
#include <sys/vfs.h>
#include <unistd.h>

// Enough to empty the kernel's queue once.
#define MOST_READS 64

int writers_open(void)
{
    // With handles in place of descriptors, a waiting event keeps neither its file nor its mount.
    return fanotify_init(FAN_CLASS_NOTIF | FAN_REPORT_FID | FAN_NONBLOCK | FAN_CLOEXEC, O_RDONLY);
}

void writers_watch(int writers, int folder)
{
    fanotify_mark(writers, FAN_MARK_ADD | FAN_MARK_FILESYSTEM, FAN_CLOSE_WRITE, folder, ".");
}

static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3ULL;
    return hash;
}

static uint64_t number_of(const void *system, const struct file_handle *handle)
{
    return hash_bytes(hash_bytes(1, system, sizeof(fsid_t)), handle->f_handle,
                      handle->handle_bytes);
}

void writers_read(int writers, void (*closed)(uint64_t file, int pid, void *context), void *context)
{
    alignas(struct fanotify_event_metadata) char buffer[16384];
    struct fanotify_event_metadata event;
    ssize_t length;

    for (int i = 0; i < MOST_READS && (length = read(writers, buffer, sizeof(buffer))) > 0; i++) {
        for (const char *at = buffer; at < buffer + length; at += event.event_len) {
            memcpy(&event, at, sizeof(event)); // events are aligned to 4 bytes only
            const struct fanotify_event_info_fid *file = (const void *)(at + event.metadata_len);
            if (event.event_len > event.metadata_len && event.pid > 0)
                closed(number_of(&file->fsid, (const void *)file->handle), event.pid, context);
        }
    }
}

uint64_t writers_file(int fd)
{
    g_autofree struct file_handle *handle = g_malloc(sizeof(*handle) + MAX_HANDLE_SZ);
    struct statfs system;
    int mount;

    handle->handle_bytes = MAX_HANDLE_SZ;
    if (fstatfs(fd, &system) || name_to_handle_at(fd, "", handle, &mount, AT_EMPTY_PATH))
        return 0;
    return number_of(&system.f_fsid, handle);
}
