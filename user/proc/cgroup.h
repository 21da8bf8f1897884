// Control groups, v1, v2 and hybrid, as seen from heapsnoop's own namespaces.
#pragma once

#include "base/error.h"

#include <stdint.h>

// Where the hierarchies are mounted.
struct cgroups;

// `root` is put before every absolute path that is read: "" but in tests.
struct cgroups *cgroups_open(const char *root);
void cgroups_free(struct cgroups *cgroups);

// The process's cgroup as /proc/PID/cgroup spells it: its memory controller's, or, where that is
// the root, the deepest in another hierarchy. Null if the process has gone. Free with g_free.
char *cgroup_of(const struct cgroups *cgroups, int pid);

// The directory for what a user typed: a path in the file system, or one within a hierarchy, with
// or without its leading slash. Free with g_free.
char *cgroup_find(const struct cgroups *cgroups, const char *typed, GError **error);

// The directory of the highest memory cgroup that can be seen, or null.
const char *cgroups_memory_top(const struct cgroups *cgroups);
// The directory of the process's cgroup in that hierarchy, or null. Free with g_free.
char *cgroup_memory_directory(const struct cgroups *cgroups, int pid);
// A directory's cgroup as /proc/PID/cgroup would spell it, or null. Free with g_free.
char *cgroup_at(const struct cgroups *cgroups, const char *directory);

struct cgroup_memory {
    uint64_t limit; // the lowest, of the cgroup and its ancestors; 0 if there is none
    uint64_t room;  // the least that any of them can still charge, counting clean cache as free
};

// For the memory cgroup that the process is in now. With no limit, `room` is UINT64_MAX.
struct cgroup_memory cgroup_memory_of(const struct cgroups *cgroups, int pid);
