// Empties the two tables of counts in turn.
#include "kernel/internal.h"

#include <bpf/bpf.h>
#include <stdatomic.h>
#include <sys/mman.h>

#define WRITER_WAIT_US 50

// A program that was preempted may still hold an entry of the table that has just been retired.
static void wait_for_writers(const Kernel *kernel, unsigned side)
{
    for (size_t cpu = 0; cpu < kernel->writers_size / sizeof(struct count_writers); cpu++)
        while (kernel->writers[cpu].active[side])
            g_usleep(WRITER_WAIT_US);
}

struct count_batch kernel_take_counts(Kernel *kernel)
{
    struct heapsnoop_bpf *bpf = kernel->bpf;
    unsigned side = bpf->bss->count_side;
    uint32_t length = COUNT_ENTRIES, cursor;

    if (!kernel->keys) {
        kernel->keys = g_new(struct count_key, COUNT_ENTRIES);
        kernel->counts = g_new(struct count, COUNT_ENTRIES);
    }
    bpf->bss->count_side = !side;
    atomic_thread_fence(memory_order_seq_cst);
    wait_for_writers(kernel, side);
    if (!bpf->bss->count_entries[side])
        return (struct count_batch){};

    // It ends with ENOENT, having reached the end of the table.
    int status = bpf_map_lookup_and_delete_batch(
        bpf_map__fd(side ? bpf->maps.counts_odd : bpf->maps.counts_even), nullptr, &cursor,
        kernel->keys, kernel->counts, &length, nullptr);
    if (status && status != -ENOENT)
        return (struct count_batch){}; // they stay for the table's next turn
    bpf->bss->count_entries[side] = 0;
    return (struct count_batch){kernel->keys, kernel->counts, length};
}

void kernel_forget_stacks(Kernel *kernel)
{
    const struct bpf_map *map = kernel->bpf->maps.sent;
    size_t size = (size_t)bpf_map__max_entries(map) * bpf_map__value_size(map);
    void *sent = mmap(nullptr, size, PROT_WRITE, MAP_SHARED, bpf_map__fd(map), 0);

    if (sent != MAP_FAILED) {
        memset(sent, 0, size);
        munmap(sent, size);
    }
    kernel->bpf->bss->code_era++;
}
