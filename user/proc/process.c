#include "proc/process.h"

#include "base/scope.h"
#include "proc/descriptor.h"
#include "proc/rows.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define INITIAL_PID_NAMESPACE 0xeffffffcU
#define KERNEL_THREAD_FLAG 0x00200000
#define MAX_ENVIRONMENT (256 << 10)

// The fields of /proc/PID/stat, counted from the one after the name.
enum {
    STAT_PARENT = 1,
    STAT_FLAGS = 6,
    STAT_CHILD_FAULTS = 8,
    STAT_START_TIME = 19,
};

int proc_open(int pid, const char *file)
{
    char path[128];
    g_snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
    return open(path, O_RDONLY | O_CLOEXEC);
}

char *proc_read(int pid, const char *file)
{
    g_autofree char *folder = g_strdup_printf("/proc/%d", pid);
    return rows_read(folder, file);
}

static ssize_t read_text(int fd, char *text, size_t size)
{
    ssize_t length = fd < 0 ? -1 : pread(fd, text, size - 1, 0);
    text[MAX(length, 0)] = '\0';
    return length;
}

bool proc_stat_of(int pid, struct proc_stat *stat)
{
    auto_fd stat_fd = proc_open(pid, "stat");
    char text[1024];
    read_text(stat_fd, text, sizeof(text));
    char *name = strchr(text, '('), *rest = strrchr(text, ')');
    if (!name || rest < name || !rest[1])
        return false;

    *rest = '\0';
    g_strlcpy(stat->comm, name + 1, sizeof(stat->comm));
    rest += 2;
    stat->is_zombie = *rest == 'Z';
    stat->is_runnable = *rest == 'R';
    for (int index = 0; rest && index <= STAT_START_TIME; index++) {
        const char *field = strsep(&rest, " ");
        if (index == STAT_PARENT)
            stat->parent = (int)strtol(field, nullptr, 10);
        else if (index == STAT_FLAGS)
            stat->is_kernel_thread = strtoul(field, nullptr, 10) & KERNEL_THREAD_FLAG;
        else if (index == STAT_CHILD_FAULTS)
            stat->has_had_children = strtoul(field, nullptr, 10);
        else if (index == STAT_START_TIME)
            stat->start_time = strtoull(field, nullptr, 10);
    }
    return rest;
}

int64_t proc_read_rss_parts(int statm_fd, int64_t *of_files)
{
    char text[128], *rest;

    read_text(statm_fd, text, sizeof(text));
    if (!strtoll(text, &rest, 10))
        return -1;
    int64_t most = INT64_MAX / getpagesize(), pages = strtoll(rest, &rest, 10);
    int64_t file_pages = strtoll(rest, nullptr, 10);
    if (pages < 0 || pages > most || file_pages < 0 || file_pages > most)
        return -1;
    *of_files = file_pages * getpagesize();
    return pages * getpagesize();
}

int64_t proc_read_rss(int statm_fd)
{
    return proc_read_rss_parts(statm_fd, &(int64_t){});
}

bool proc_identity_of(int pid, struct proc_identity *identity)
{
    struct proc_stat stat = {};
    bool is_there = proc_stat_of(pid, &stat);
    g_autofree char *status = proc_read(pid, "status");
    char *pids = strstr(status, "\nNSpid:\t");
    auto_fd statm = proc_open(pid, "statm");

    if (pids)
        *strchrnul(pids + 1, '\n') = '\0';
    *identity = (struct proc_identity){
        .ns_pid = pids ? (int)strtol(strrchr(pids, '\t'), nullptr, 10) : pid,
        .start_time = stat.start_time,
        .rss = proc_read_rss(statm),
    };
    return is_there && identity->rss >= 0;
}

bool proc_memory_is_alive(int mem_fd)
{
    char byte;
    // An address that no process has is an error, but only while there is an address space.
    return pread(mem_fd, &byte, 1, (off_t)(1ULL << 62)) != 0;
}

bool proc_is_runnable(int pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/task", pid);
    g_autoptr(GDir) threads = g_dir_open(path, 0, nullptr);
    struct proc_stat stat;

    for (const char *name; threads && (name = g_dir_read_name(threads));)
        if (proc_stat_of((int)strtol(name, nullptr, 10), &stat) && stat.is_runnable)
            return true;
    return false;
}

int proc_process_of(int tid)
{
    g_autofree char *status = proc_read(tid, "status");
    return (int)MAX(rows_number(status, "Tgid:"), 0);
}

bool proc_user_of(int pid, uid_t *user)
{
    auto_fd fd = proc_open(pid, "status");
    char text[1024];
    read_text(fd, text, sizeof(text));
    const char *real = strstr(text, "\nUid:\t");
    const char *effective = real ? strchr(real + strlen("\nUid:\t"), '\t') : nullptr;
    if (effective)
        *user = strtoul(effective, nullptr, 10);
    return effective;
}

GArray *proc_list(void)
{
    GArray *pids = g_array_new(false, false, sizeof(int));
    g_autoptr(GDir) directory = g_dir_open("/proc", 0, nullptr);

    for (const char *name; directory && (name = g_dir_read_name(directory));)
        if (g_ascii_isdigit(*name))
            g_array_append_val(pids, (int){strtol(name, nullptr, 10)});
    return pids;
}

bool proc_own_namespace(uint32_t *inode, GError **error)
{
    g_autofree char *self = g_file_read_link("/proc/self", nullptr);
    struct stat namespace;

    if (!self || strtol(self, nullptr, 10) != getpid() || stat("/proc/self/ns/pid", &namespace))
        return fail(error, "/proc does not belong to this PID namespace; mount one that does, as "
                           "`unshare --mount-proc` would");
    *inode = namespace.st_ino;
    return true;
}

bool proc_namespace_is_initial(uint32_t inode)
{
    return inode == INITIAL_PID_NAMESPACE;
}

int proc_open_mapped(int pid, uint64_t start, uint64_t end, char **path)
{
    g_autofree char *link =
        g_strdup_printf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid, start, end);
    auto_fd handle = open(link, O_PATH | O_CLOEXEC);

    *path = handle < 0 ? nullptr : g_file_read_link(descriptor_path(handle).text, nullptr);
    return *path ? descriptor_reopen(handle) : -1;
}

char *proc_environment(int pid, const char *name)
{
    auto_fd fd = proc_open(pid, "environ");
    g_autofree char *text = g_malloc(MAX_ENVIRONMENT);
    ssize_t length = read_text(fd, text, MAX_ENVIRONMENT);

    for (const char *entry = text; entry - text < length; entry += strlen(entry) + 1)
        if (g_str_has_prefix(entry, name) && entry[strlen(name)] == '=')
            return g_strdup(entry + strlen(name) + 1);
    return nullptr;
}

char **proc_arguments(int pid)
{
    auto_fd fd = proc_open(pid, "cmdline");
    g_autofree char *text = g_malloc(MAX_ENVIRONMENT);
    ssize_t length = read_text(fd, text, MAX_ENVIRONMENT);
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();

    for (const char *word = text; word - text < length; word += strlen(word) + 1)
        g_strv_builder_add(words, word);
    return g_strv_builder_end(words);
}
