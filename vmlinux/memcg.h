// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The memory controller's types. A name's ___suffix is ignored when it is looked up.
#pragma once

#include "vmlinux/kernel.h"

#ifdef __bpf__
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
#endif

enum cgroup_subsys_id {
    memory_cgrp_id,
};

enum node_stat_item {
    NR_INACTIVE_FILE,
    NR_ACTIVE_FILE,
    NR_SLAB_RECLAIMABLE_B,
    NR_SLAB_UNRECLAIMABLE_B,
    NR_ANON_MAPPED,
    NR_FILE_PAGES,
    NR_SHMEM,
};

enum memcg_stat_item {
    MEMCG_SWAP,
    MEMCG_SOCK,
    MEMCG_KMEM,
    MEMCG_NR_STAT,
};

typedef struct {
    __s64 counter;
} atomic64_t;

struct kernfs_node {
    __u64 id;
    void *priv;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct kernfs_node *kn;
    struct cgroup_subsys_state *subsys[1];
};

struct css_set {
    struct cgroup_subsys_state *subsys[1];
};

struct page_counter {
    atomic64_t usage;
    unsigned long max;
};

struct memcg_vmstats {
    long state[1];
};

// It starts with its cgroup_subsys_state.
struct mem_cgroup {
    struct page_counter memory;
    struct memcg_vmstats *vmstats;
};

struct page {
    unsigned long memcg_data;
};

struct xa_node {
    unsigned char shift;
    void *slots[1];
};

struct xarray {
    void *xa_head;
};

struct address_space {
    struct xarray i_pages;
};

struct inode___memcg {
    struct address_space *i_mapping;
    void *i_private;
};

struct fdtable {
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct task_struct___memcg {
    struct css_set *cgroups;
    struct files_struct *files;
};

struct percpu_counter {
    __s64 count;
};

struct mm_struct___memcg {
    unsigned long arg_start, arg_end;
    atomic64_t pgtables_bytes;
    struct percpu_counter rss_stat[4];
};

// Linux 6.1
struct mm_rss_stat {
    atomic64_t count[4];
};

struct mm_struct___atomic {
    struct mm_rss_stat rss_stat;
};

#ifdef __bpf__
#pragma clang attribute pop
#endif

#define MM_ANONPAGES 1
#define SIGKILL 9
#define SEND_SIG_PRIV 1
#define XA_CHUNK_SIZE 64
#define XA_TAG_MASK 3
#define XA_VALUE 1
#define XA_INTERNAL 2
