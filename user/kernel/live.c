// Goes through the tables of live blocks and of their holders.
#include "kernel/internal.h"

#include <bpf/bpf.h>

#define BATCH 16384

// Entries are removed a batch at a time, which does not disturb the walk through the buckets.
static void sweep(const struct bpf_map *map, kernel_visitor keeps, void *context)
{
    size_t key_size = bpf_map__key_size(map), value_size = bpf_map__value_size(map);
    g_autofree char *keys = g_malloc(BATCH * key_size), *values = g_malloc(BATCH * value_size);
    uint32_t cursor;
    int status = 0;

    for (void *from = nullptr; !status; from = &cursor) {
        uint32_t count = BATCH, unwanted = 0;
        status =
            bpf_map_lookup_batch(bpf_map__fd(map), from, &cursor, keys, values, &count, nullptr);
        for (uint32_t i = 0; i < count && (!status || status == -ENOENT); i++)
            if (!keeps(keys + i * key_size, values + i * value_size, context))
                memmove(keys + unwanted++ * key_size, keys + i * key_size, key_size);
        if (unwanted)
            bpf_map_delete_batch(bpf_map__fd(map), keys, &unwanted, nullptr);
    }
}

void kernel_sweep_blocks(Kernel *kernel, kernel_visitor keeps, void *context)
{
    sweep(kernel->bpf->maps.blocks, keeps, context);
}

void kernel_sweep_holders(Kernel *kernel, kernel_visitor keeps, void *context)
{
    sweep(kernel->bpf->maps.holders, keeps, context);
}
