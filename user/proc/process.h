// What /proc says of processes. An open file stays with its process when a pid is reused.
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

struct proc_stat {
    char comm[64];
    bool is_zombie, is_runnable;
    bool is_kernel_thread;
    bool has_had_children; // and has waited for them
    int parent;
    uint64_t start_time; // in clock ticks since boot
};

// -1 if the process has gone.
int proc_open(int pid, const char *file);
// All of it, since "status" lists any number of groups. "" if the process has gone. Free with
// g_free.
char *proc_read(int pid, const char *file);
// From an open "statm", which is more precise than "stat". -1 if the process has gone.
int64_t proc_read_rss(int statm_fd);
// Shared memory counts among the files.
int64_t proc_read_rss_parts(int statm_fd, int64_t *of_files);
bool proc_stat_of(int pid, struct proc_stat *stat);

// What tells it from others with its pid.
struct proc_identity {
    int ns_pid;
    uint64_t start_time;
    int64_t rss;
};

// False if the process has gone, or has no memory left.
bool proc_identity_of(int pid, struct proc_identity *identity);

// From an open "mem". False after an exit or an exec.
bool proc_memory_is_alive(int mem_fd);

// Whether any of its threads is runnable.
bool proc_is_runnable(int pid);

// The process that a thread belongs to; 0 if there is no such thread.
int proc_process_of(int tid);
// Its effective user. False if it has gone.
bool proc_user_of(int pid, uid_t *user);
// All pids, as ints.
GArray *proc_list(void);

// The inode number of our PID namespace. Fails if /proc belongs to another one.
bool proc_own_namespace(uint32_t *inode, GError **error);
bool proc_namespace_is_initial(uint32_t inode);

// Opens the regular file behind a mapping, even if it has been deleted, and gives its path.
int proc_open_mapped(int pid, uint64_t start, uint64_t end, char **path);

// The value of one of the variables that the process started with, or null. Free with g_free.
char *proc_environment(int pid, const char *name);

// Its command line. Free with g_strfreev.
char **proc_arguments(int pid);
