// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Finds a file's pages in its radix tree. User space would have to open the file for that, which
// breaks a lease on it, with a SIGIO that kills a holder who does not expect one.
#pragma once

#include "vmlinux/memcg.h"

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include <bpf/bpf_core_read.h>

#define MOST_DESCENT_STEPS (XA_CHUNK_SIZE * 11) // the levels of a 64-bit index

struct descent {
    __u64 entry, index;
    __u64 skipped; // slots of this node
};

static __always_inline bool is_node(__u64 entry)
{
    return (entry & XA_TAG_MASK) == XA_INTERNAL && entry > PAGE_SIZE;
}

// It steps back over a hole, and over the later slots of a large folio. No node is all holes.
static long descend(__u32 step, struct descent *descent)
{
    if (!is_node(descent->entry))
        return 1;
    struct xa_node *node = (void *)(descent->entry - XA_INTERNAL);
    __u64 slot = (descent->index >> BPF_CORE_READ(node, shift) % 64) - descent->skipped, next;

    bpf_probe_read_kernel(&next, sizeof(next),
                          (void *)node + bpf_core_field_offset(node->slots) +
                              slot % XA_CHUNK_SIZE * sizeof(next));
    if (next <= PAGE_SIZE && !(next & XA_VALUE))
        descent->skipped++;
    else
        *descent = (struct descent){next, descent->index, 0};
    return 0;
}

// Of the page at `index`, or of one near it if that is a hole. 0 if it is swapped out.
static __always_inline __u64 file_page_number(struct file *file, __u64 index)
{
    struct inode___memcg *inode = (void *)BPF_CORE_READ(file, f_inode);
    struct descent descent = {(__u64)BPF_CORE_READ(inode, i_mapping, i_pages.xa_head), index, 0};

    bpf_loop(MOST_DESCENT_STEPS, descend, &descent, 0);
    return descent.entry & XA_TAG_MASK ? 0 : descent.entry / bpf_core_type_size(struct page);
}
