// What lies in and below the directory of a cgroup.
#pragma once

#include <glib.h>

// Appends, as ints, the pids in the directory's cgroup and in all below it. False if it has gone.
// v1 repeats a process whose threads are in several of them.
bool cgroup_members(const char *directory, GArray *pids);
// The same, for that cgroup alone.
void cgroup_own_members(const char *directory, GArray *pids);
// The directories just below it.
GPtrArray *cgroup_children(const char *directory);
// The directory and all below it, parents first. Empty if it has gone.
GPtrArray *cgroup_tree(const char *directory);
