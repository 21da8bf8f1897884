#include "proc/tmpfs.h"

#include "base/clock.h"
#include "base/scope.h"
#include "proc/descriptor.h"
#include "proc/mappings.h"
#include "proc/vantage.h"
#include "proc/writers.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#define MOST_FILES 100
#define SMALLEST (256 << 10)
#define DEEPEST 32
#define TIME_ALLOWED (2 * SECOND)
#define DELETED " (deleted)"

struct finder {
    struct tmpfs_search search;
    GArray *files;
    GHashTable *devices; // of tmpfs
    GHashTable *folders; // that have been seen, by device and inode
    int64_t deadline;
    bool is_cut, is_late;
};

static bool may_go_on(struct finder *finder)
{
    finder->is_late = clock_now() > finder->deadline;
    return !finder->is_late;
}

// A sick network file system is not asked.
static bool look_at(int folder, const char *name, int flags, struct statx *status)
{
    return !statx(folder, name, flags | AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, STATX_BASIC_STATS,
                  status);
}

static uint64_t device_of(const struct statx *status)
{
    return makedev(status->stx_dev_major, status->stx_dev_minor);
}

static struct tmpfs_file file_of(const struct statx *status)
{
    return (struct tmpfs_file){.size = (int64_t)status->stx_blocks * S_BLKSIZE,
                               .device = device_of(status),
                               .inode = status->stx_ino};
}

bool tmpfs_is_among(const GArray *files, const struct tmpfs_file *file)
{
    array_each(struct tmpfs_file, other, files)
        if (other->device == file->device && other->inode == file->inode)
            return true;
    return false;
}

int64_t tmpfs_paid(const struct tmpfs_file *file)
{
    const struct payment *payment = &file->payment;
    return payment->sampled ? file->size * payment->paid / payment->sampled : file->size;
}

int64_t tmpfs_sum(const GArray *files)
{
    int64_t sum = 0;
    array_each(struct tmpfs_file, file, files)
        sum += tmpfs_paid(file);
    return sum;
}

static int largest_first(const void *left, const void *right)
{
    return COMPARE(tmpfs_paid(right), tmpfs_paid(left));
}

static bool is_tmpfs_file(const struct finder *finder, const struct statx *status)
{
    return S_ISREG(status->stx_mode) &&
           g_hash_table_contains(finder->devices, GSIZE_TO_POINTER(device_of(status)));
}

// `name` in `folder` is the file, or one that stands for a folder's small files.
static void consider(struct finder *finder, struct tmpfs_file file, const char *path, int folder,
                     const char *name)
{
    GArray *files = finder->files;
    struct statx status;

    if (files->len == MOST_FILES &&
        file.size <= tmpfs_paid(&g_array_index(files, struct tmpfs_file, MOST_FILES - 1)))
        return;
    auto_fd handle = openat(folder, name, O_PATH | O_CLOEXEC | (file.holder ? 0 : O_NOFOLLOW));
    if (look_at(handle, "", AT_EMPTY_PATH, &status) && is_tmpfs_file(finder, &status)) {
        file.payment = finder->search.sample(handle, finder->search.payer);
        file.number = writers_file(handle);
    }
    if (file.payment.sampled ? !file.payment.paid
                             : finder->search.needs_proof || file.size > finder->search.charge)
        return;
    file.path = g_strdup(path);
    g_array_append_val(files, file);
    g_array_sort(files, largest_first);
    g_array_set_size(files, MIN(files->len, MOST_FILES));
}

static DIR *open_entries(int folder, const char *name)
{
    int fd = openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return nullptr;
    fcntl(fd, F_SETFL, O_NOATIME);
    return fdopendir(fd);
}

static void walk(struct finder *finder, int parent, const char *name, const char *path, int depth)
{
    DIR *entries = depth < DEEPEST ? open_entries(parent, name) : nullptr;
    struct statx status;

    finder->is_cut |= depth >= DEEPEST;
    if (!entries)
        return;
    int folder = dirfd(entries);
    bool is_new = look_at(folder, "", AT_EMPTY_PATH, &status) &&
                  g_hash_table_add(finder->folders,
                                   GSIZE_TO_POINTER(device_of(&status) << 40 ^ status.stx_ino));
    struct tmpfs_file small = {.device = device_of(&status), .inode = status.stx_ino};
    g_autofree char *example = nullptr;

    for (struct dirent *entry; is_new && may_go_on(finder) && (entry = readdir(entries));) {
        if (g_str_equal(entry->d_name, ".") || g_str_equal(entry->d_name, "..") ||
            !look_at(folder, entry->d_name, AT_SYMLINK_NOFOLLOW, &status) ||
            device_of(&status) != small.device)
            continue;
        struct tmpfs_file file = file_of(&status);
        g_autofree char *inner = g_strconcat(path, entry->d_name, "/", nullptr);
        if (S_ISDIR(status.stx_mode)) {
            walk(finder, folder, entry->d_name, inner, depth + 1);
        } else if (file.size >= SMALLEST && !tmpfs_is_among(finder->files, &file)) {
            inner[strlen(inner) - 1] = '\0';
            consider(finder, file, inner, folder, entry->d_name);
        } else if (file.size && file.size < SMALLEST) {
            small.size += file.size / MAX(status.stx_nlink, 1);
            small.count++;
            example = example ? example : g_strdup(entry->d_name);
        }
    }
    if (small.size >= SMALLEST)
        consider(finder, small, path, folder, example);
    closedir(entries);
}

static void add_device(struct finder *finder, int fd)
{
    struct statx status;
    if (look_at(fd, "", AT_EMPTY_PATH, &status))
        g_hash_table_add(finder->devices, GSIZE_TO_POINTER(device_of(&status)));
}

struct mount {
    const Vantage *vantage;
    const char *point;
    uint64_t inodes;
};

static int fewest_first(const void *left, const void *right)
{
    return COMPARE(((const struct mount *)left)->inodes, ((const struct mount *)right)->inodes);
}

// In an order in which a crowded one cannot use up the time of the others.
static GArray *list_mounts(struct finder *finder)
{
    GArray *mounts = g_array_new(false, false, sizeof(struct mount));
    struct statfs system;

    pointers_each(Vantage, vantage, finder->search.vantages) {
        finder->is_cut |= vantage->is_cut;
        pointers_each(char, point, vantage->points) {
            auto_fd folder = vantage_open_point(vantage, point);
            if (folder < 0 || fstatfs(folder, &system))
                continue;
            struct mount mount = {vantage, point,
                                  system.f_files ? system.f_files - system.f_ffree : UINT64_MAX};
            g_array_append_val(mounts, mount);
            add_device(finder, folder);
        }
    }
    g_array_sort(mounts, fewest_first);
    return mounts;
}

static void walk_mount(struct finder *finder, const struct mount *mount)
{
    auto_fd folder = vantage_open_point(mount->vantage, mount->point);
    g_autofree char *path = g_strconcat(mount->point, mount->point[1] ? "/" : "", nullptr);

    walk(finder, folder, ".", path, 0);
}

// `link` is one of /proc's, to a file that the process has open or mapped.
static void follow(struct finder *finder, int pid, const char *link)
{
    struct statx status;

    if (!look_at(AT_FDCWD, link, 0, &status) || !is_tmpfs_file(finder, &status))
        return;
    struct tmpfs_file file = file_of(&status);
    g_autofree char *path = file.size < SMALLEST || tmpfs_is_among(finder->files, &file)
                                ? nullptr
                                : g_file_read_link(link, nullptr);
    if (!path)
        return;
    file.holder = pid;
    file.is_deleted = g_str_has_suffix(path, DELETED);
    path[strlen(path) - (file.is_deleted ? strlen(DELETED) : 0)] = '\0';
    consider(finder, file, path, AT_FDCWD, link);
}

static void search_process(struct finder *finder, int pid)
{
    g_autofree char *folder = g_strdup_printf("/proc/%d/fd", pid);
    g_autoptr(GDir) descriptors = g_dir_open(folder, 0, nullptr);
    g_autoptr(GArray) mappings = mappings_list(pid);

    for (const char *name;
         descriptors && may_go_on(finder) && (name = g_dir_read_name(descriptors));) {
        g_autofree char *link = g_build_filename(folder, name, nullptr);
        follow(finder, pid, link);
    }
    array_each(struct mapping, mapping, mappings) {
        if (!mapping->is_shared || !may_go_on(finder))
            continue;
        g_autofree char *link = g_strdup_printf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid,
                                                mapping->start, mapping->end);
        follow(finder, pid, link);
    }
}

static void clear_file(void *file)
{
    g_free(((struct tmpfs_file *)file)->path);
}

GArray *tmpfs_search(struct tmpfs_search search, bool *is_whole)
{
    g_autoptr(GHashTable) devices = g_hash_table_new(nullptr, nullptr);
    g_autoptr(GHashTable) folders = g_hash_table_new(nullptr, nullptr);
    struct finder finder = {search, g_array_new(false, false, sizeof(struct tmpfs_file)), devices,
                            folders, .deadline = clock_now() + TIME_ALLOWED / 2};

    g_array_set_clear_func(finder.files, clear_file);
    g_hash_table_add(devices, GSIZE_TO_POINTER(descriptor_memfd_device()));
    g_autoptr(GArray) mounts = list_mounts(&finder);
    array_each(int, pid, search.pids)
        if (may_go_on(&finder))
            search_process(&finder, *pid);
    *is_whole = !finder.is_late;
    finder.deadline = clock_now() + TIME_ALLOWED / 2;
    array_each(struct mount, mount, mounts)
        if (search.charge - tmpfs_sum(finder.files) >= 2 * SMALLEST)
            walk_mount(&finder, mount);
    *is_whole &= !finder.is_late && !finder.is_cut;
    return finder.files;
}
