// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Records the OOM kills in watched cgroups. By the time user space wakes, the victim has begun to
// free its memory and the cgroup may be gone, so the counters are read here.
#include "vmlinux/memcg.h"
#include "bpf/file_pages.h"
#include "include/charge.h"

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include <bpf/bpf_core_read.h>

#define MOST_LEVELS 32

// From Linux 6.10 a cgroup keeps only some of a node's counters, in an order that BTF does not
// tell. The first seven are as in enum node_stat_item. User space checks that the rest add up.
enum {
    PACKED_ANON_MAPPED = 14,
    PACKED_FILE_PAGES = 16,
    PACKED_SHMEM = 19,
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_WATCHED_CGROUPS);
    __type(key, __u64); // inode number
    __type(value, __u8);
} watched SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1024);
    __type(key, __u64);   // the thread that sent a SIGKILL
    __type(value, __u64); // the task that got it
} doomed SEC(".maps");

// Apart, so that a storm of programs cannot crowd out a kill.
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 20);
} kill_ring SEC(".maps"), exec_ring SEC(".maps");

const volatile __u32 pid_namespace;
int asked_fd;
__u64 asked_pages; // the length of that file
struct charge answer;
struct page_sample sample;

static __always_inline void *pointer_at(void *array, __u64 index)
{
    void *pointer = nullptr;
    bpf_probe_read_kernel(&pointer, sizeof(pointer), array + index * sizeof(pointer));
    return pointer;
}

#define MEMORY_OF(owner)                                                                           \
    pointer_at((void *)(owner) + bpf_core_field_offset((owner)->subsys),                           \
               bpf_core_enum_value(enum cgroup_subsys_id, memory_cgrp_id))

static __always_inline void *memcg_of(void *task)
{
    struct css_set *set = BPF_CORE_READ((struct task_struct___memcg *)task, cgroups);
    return MEMORY_OF(set);
}

// The nearest watched cgroup at or above this one, or null.
static __always_inline void *watched_above(struct cgroup_subsys_state *state, __u64 *id)
{
    for (int level = 0; state && level < MOST_LEVELS; level++) {
        *id = BPF_CORE_READ(state, cgroup, kn, id);
        if (bpf_map_lookup_elem(&watched, id))
            return state;
        state = BPF_CORE_READ(state, parent);
    }
    return nullptr;
}

static __always_inline __s64 counter_at(void *counters, __u64 index, __s64 unit)
{
    __s64 count = (__s64)pointer_at(counters, index);
    return count > 0 ? count * unit : 0;
}

#define NODE(item) bpf_core_enum_value(enum node_stat_item, item)
#define OWN(item) bpf_core_enum_value(enum memcg_stat_item, item)

static __always_inline void read_charge(struct mem_cgroup *memcg, struct charge *charge)
{
    struct memcg_vmstats *stats = BPF_CORE_READ(memcg, vmstats);
    void *all = (void *)stats + bpf_core_field_offset(stats->state);
    // The cgroup's own counters come last either way.
    __u64 absent = OWN(MEMCG_NR_STAT) - bpf_core_field_size(stats->state) / sizeof(long);
    __s64 *of = charge->of;

    of[CHARGE_USAGE] = BPF_CORE_READ(memcg, memory.usage.counter) * PAGE_SIZE;
    of[CHARGE_ANON] =
        counter_at(all, absent ? PACKED_ANON_MAPPED : NODE(NR_ANON_MAPPED), PAGE_SIZE);
    of[CHARGE_FILE] = counter_at(all, absent ? PACKED_FILE_PAGES : NODE(NR_FILE_PAGES), PAGE_SIZE);
    of[CHARGE_SHMEM] = counter_at(all, absent ? PACKED_SHMEM : NODE(NR_SHMEM), PAGE_SIZE);
    of[CHARGE_ACTIVE_FILE] = counter_at(all, NODE(NR_ACTIVE_FILE), PAGE_SIZE);
    of[CHARGE_INACTIVE_FILE] = counter_at(all, NODE(NR_INACTIVE_FILE), PAGE_SIZE);
    of[CHARGE_SLAB_RECLAIMABLE] = counter_at(all, NODE(NR_SLAB_RECLAIMABLE_B), 1);
    of[CHARGE_SLAB_UNRECLAIMABLE] = counter_at(all, NODE(NR_SLAB_UNRECLAIMABLE_B), 1);
    of[CHARGE_SOCKETS] = counter_at(all, OWN(MEMCG_SOCK) - absent, PAGE_SIZE);
    of[CHARGE_SWAP] = counter_at(all, OWN(MEMCG_SWAP) - absent, PAGE_SIZE);
    of[CHARGE_KERNEL] = of[CHARGE_PAGE_TABLES] = of[CHARGE_HUGETLB] = UNCOUNTED;
    if (bpf_core_enum_value_exists(enum memcg_stat_item, MEMCG_KMEM))
        of[CHARGE_KERNEL] = counter_at(all, OWN(MEMCG_KMEM) - absent, PAGE_SIZE);
}

// Of a cgroup and its ancestors, the one with least room.
static __always_inline struct mem_cgroup *tightest_above(struct mem_cgroup *memcg)
{
    struct mem_cgroup *tightest = memcg;
    __s64 least = -1ULL >> 1;

    for (int level = 0; memcg && level < MOST_LEVELS; level++) {
        __s64 room = BPF_CORE_READ(memcg, memory.max) - BPF_CORE_READ(memcg, memory.usage.counter);
        if (room < least) {
            least = room;
            tightest = memcg;
        }
        memcg = (void *)BPF_CORE_READ((struct cgroup_subsys_state *)memcg, parent);
    }
    return tightest;
}

static __noinline void sight(struct task_struct *task, struct sighting *sighting)
{
    struct pid *pid = BPF_CORE_READ(task, group_leader, thread_pid);
    struct upid *number = (void *)pid + bpf_core_field_offset(struct pid, numbers);
    __u32 levels = BPF_CORE_READ(pid, level) + 1;

    sighting->pid = 0;
    for (__u32 level = 0; level < levels && level <= MAX_PID_NS_LEVEL; level++) {
        sighting->ns_pid = BPF_CORE_READ(number, nr);
        if (BPF_CORE_READ(number, ns, ns.inum) == pid_namespace)
            sighting->pid = sighting->ns_pid;
        number = (void *)number + bpf_core_type_size(struct upid);
    }
    BPF_CORE_READ_STR_INTO(&sighting->comm, task, group_leader, comm);

    // Only the running program's memory can be read.
    struct mm_struct___memcg *mm = (void *)BPF_CORE_READ(task, mm);
    __u64 start = BPF_CORE_READ(mm, arg_start), length = BPF_CORE_READ(mm, arg_end) - start;
    if (length > COMMAND_LINE_LENGTH)
        length = COMMAND_LINE_LENGTH;
    if ((void *)mm != BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), mm) ||
        bpf_probe_read_user(sighting->command, length, (void *)start))
        length = 0;
    sighting->command_length = length;
}

static __always_inline __s64 anonymous_pages(void *mm)
{
    if (bpf_core_type_exists(struct mm_rss_stat))
        return BPF_CORE_READ((struct mm_struct___atomic *)mm, rss_stat.count[MM_ANONPAGES].counter);
    if (bpf_core_field_exists(((struct mm_struct___memcg *)mm)->rss_stat[MM_ANONPAGES].count))
        return BPF_CORE_READ((struct mm_struct___memcg *)mm, rss_stat[MM_ANONPAGES].count);
    return UNCOUNTED;
}

// The killer sends this just before it marks its victim. A task that was exiting anyway is marked
// with no signal, and older kernels give mark_victim only a pid.
SEC("raw_tp/signal_generate")
int on_signal(struct bpf_raw_tracepoint_args *ctx)
{
    if ((int)ctx->args[0] != SIGKILL || ctx->args[1] != SEND_SIG_PRIV)
        return 0;
    __u64 sender = bpf_get_current_pid_tgid(), task = ctx->args[2];
    bpf_map_update_elem(&doomed, &sender, &task, BPF_ANY);
    return 0;
}

SEC("raw_tp/mark_victim")
int on_victim(struct bpf_raw_tracepoint_args *ctx)
{
    __u64 sender = bpf_get_current_pid_tgid(), id = 0;
    __u64 *signalled = bpf_map_lookup_elem(&doomed, &sender);
    if (!signalled)
        return 0;
    struct task_struct *task = (void *)*signalled;
    bpf_map_delete_elem(&doomed, &sender);
    if (ctx->args[0] != (__u64)task && ctx->args[0] != (__u64)BPF_CORE_READ(task, pid))
        return 0;

    // Of nested cgroups that are watched, the kill is that of the one whose limit was reached.
    struct mem_cgroup *limiter = tightest_above(memcg_of(task));
    struct mem_cgroup *memcg =
        watched_above((void *)limiter, &id) ?: watched_above(memcg_of(task), &id);
    struct oom_kill *kill = memcg ? bpf_ringbuf_reserve(&kill_ring, sizeof(*kill), 0) : nullptr;
    if (!kill)
        return 0;
    struct mm_struct___memcg *mm = (void *)BPF_CORE_READ(task, mm);
    kill->victim.cgroup = id;
    kill->time_ns = bpf_ktime_get_ns();
    kill->anonymous_rss = anonymous_pages(mm) * PAGE_SIZE;
    kill->page_tables = BPF_CORE_READ(mm, pgtables_bytes.counter);
    sight(task, &kill->victim);
    read_charge(memcg, &kill->charge);
    kill->limit = BPF_CORE_READ(limiter, memory.max) * PAGE_SIZE;
    kill->limit_usage = BPF_CORE_READ(limiter, memory.usage.counter) * PAGE_SIZE;
    bpf_ringbuf_submit(kill, BPF_RB_FORCE_WAKEUP);
    return 0;
}

// For the names of programs that come and go between two looks at /proc.
SEC("raw_tp/sched_process_exec")
int on_program(struct bpf_raw_tracepoint_args *ctx)
{
    struct task_struct *task = (void *)ctx->args[0];
    __u64 id = 0;
    struct sighting *sighting = watched_above(memcg_of(task), &id)
                                    ? bpf_ringbuf_reserve(&exec_ring, sizeof(*sighting), 0)
                                    : nullptr;

    if (sighting) {
        sighting->cgroup = id;
        sight(task, sighting);
        bpf_ringbuf_submit(sighting, BPF_RB_NO_WAKEUP);
    }
    return 0;
}

static __always_inline struct file *asked_file(void)
{
    struct task_struct___memcg *task = (void *)bpf_get_current_task();
    return pointer_at(BPF_CORE_READ(task, files, fdt, fd), asked_fd);
}

// Run by heapsnoop itself, for the cgroup whose directory it has open.
SEC("raw_tp")
int read_asked(void *ctx)
{
    struct file *file = asked_file();
    struct inode___memcg *inode = (void *)BPF_CORE_READ(file, f_inode);
    struct kernfs_node *node = BPF_CORE_READ(inode, i_private);
    struct cgroup *cgroup = BPF_CORE_READ(node, priv);

    read_charge(MEMORY_OF(cgroup), &answer);
    return 0;
}

// The same, for a file on which it has a handle.
SEC("raw_tp")
int sample_asked(void *ctx)
{
    struct file *file = asked_file();

    for (int i = 0; i < SAMPLED_PAGES; i++)
        sample.numbers[i] = file_page_number(file, asked_pages * i / SAMPLED_PAGES);
    return 0;
}

char licence[] SEC("license") = "Dual BSD/GPL";
