// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What a memory cgroup is charged for, and what befalls its processes.
#pragma once

#include <linux/types.h>

#define UNCOUNTED (-1)
#define MAX_WATCHED_CGROUPS 4096
#define COMMAND_LINE_LENGTH 512

// As cgroup v2's memory.stat means them.
enum charge_item {
    CHARGE_USAGE,
    CHARGE_ANON,
    CHARGE_FILE, // with the next
    CHARGE_SHMEM,
    CHARGE_ACTIVE_FILE,
    CHARGE_INACTIVE_FILE,
    CHARGE_KERNEL, // with the next three
    CHARGE_SLAB_RECLAIMABLE,
    CHARGE_SLAB_UNRECLAIMABLE,
    CHARGE_PAGE_TABLES,
    CHARGE_SOCKETS,
    CHARGE_HUGETLB,
    CHARGE_SWAP, // not in the usage
    CHARGE_ITEMS,
};

// Bytes, or UNCOUNTED. They cover the cgroups below too.
struct charge {
    __s64 of[CHARGE_ITEMS];
};

// A process in a watched cgroup.
struct sighting {
    __u64 cgroup; // the inode number of the watched one
    __u32 pid;    // 0 outside heapsnoop's PID namespace
    __u32 ns_pid;
    char comm[16];
    __u64 command_length;
    char command[COMMAND_LINE_LENGTH]; // with a NUL after each word
};

// Taken before the victim has let go of anything.
struct oom_kill {
    struct sighting victim;
    __s64 time_ns;
    __s64 anonymous_rss, page_tables;
    __s64 limit, limit_usage; // of the cgroup with least room, which may be an ancestor
    struct charge charge;
};

#define SAMPLED_PAGES 16

// Pages from all over a file. Each is its frame number plus a constant, or 0 for none.
struct page_sample {
    __u64 numbers[SAMPLED_PAGES];
};
