// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The fields of kernel types that the programs read. CO-RE finds their offsets at load time.
#pragma once

#include <linux/types.h>

#ifdef __bpf__
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
#endif

typedef struct {
    int counter;
} atomic_t;

struct page;
struct seq_file;

struct super_block {
    unsigned long s_magic;
};

struct inode {
    struct super_block *i_sb;
};

struct file {
    struct inode *f_inode;
};

struct list_head {
    struct list_head *next;
};

struct uprobes_state {
    void *xol_area;
};

struct mm_struct {
    struct uprobes_state uprobes_state;
    unsigned long exec_vm;
    unsigned long brk;
};

struct vm_area_struct {
    unsigned long vm_start;
    unsigned long vm_end;
    unsigned long vm_flags;
    unsigned long vm_pgoff;
    struct file *vm_file;
};

struct ns_common {
    unsigned int inum;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[];
};

struct signal_struct {
    atomic_t live;
};

struct return_instance {
    unsigned long stack;
    unsigned long orig_ret_vaddr;
    struct return_instance *next;
};

struct arch_uprobe {
    char opaque;
};

struct uprobe {
    struct list_head consumers;
    struct arch_uprobe arch;
};

struct uprobe___chained {
    struct uprobe_consumer *consumers;
};

struct uprobe_consumer {
    int (*ret_handler)(void);
    struct list_head cons_node;
    struct uprobe_consumer *next; // before Linux 6.12
};

struct uprobe_task {
    struct arch_uprobe *auprobe;
    struct return_instance *return_instances;
};

struct thread_struct {
    unsigned long fsbase;
};

struct task_struct {
    unsigned int flags;
    int pid;
    int tgid;
    struct mm_struct *mm;
    struct task_struct *real_parent;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct signal_struct *signal;
    __u64 start_boottime;
    char comm[16];
    struct uprobe_task *utask;
    struct thread_struct thread;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

struct bpf_iter__task_vma {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
    struct vm_area_struct *vma;
};

#ifdef __bpf__
#pragma clang attribute pop
#endif

#define PF_KTHREAD 0x00200000
#define VM_READ 0x00000001
#define VM_EXEC 0x00000004
#define VM_SHARED 0x00000008
#define GFP_MOVABLE 0x08
#define TMPFS_MAGIC 0x01021994
#define PAGE_SHIFT 12
#define PAGE_SIZE (1UL << PAGE_SHIFT)
#define MAX_PID_NS_LEVEL 32
