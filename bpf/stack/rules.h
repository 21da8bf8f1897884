// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Finds the frame and the unwind rule for an address.
#pragma once

#include "bpf/base.h"
#include "include/site.h"

#define CACHE_SETS 32768
#define MAPS_BUSY_TRIES 4096

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, MAX_FILES);
    __type(key, __u64);
    __type(value, struct file_record);
} files SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 131072);
    __type(key, struct file_place);
    __type(value, struct unwind_chunk);
} unwind_chunks SEC(".maps");

// The calls that allocators make themselves, by their last byte.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, MAX_INNER_CALLS);
    __type(key, struct file_place);
    __type(value, __u8);
} inner_calls SEC(".maps");

// For when the mappings are locked by a thread that is not running, such as one that places probes.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, MAX_PROCESSES);
    __type(key, __u64); // the process's id
    __type(value, struct listed_code);
} listed_code SEC(".maps");

struct located {
    __u64 frame;
    union {
        struct unwind_rule rule;
        __u64 rule_word;
    };
};

// Lock-free: `check` ties the words to the key, so a torn entry reads as a miss.
struct cached {
    __u64 check;
    struct located located;
    __u64 padding;
};

struct cache_set {
    struct cached newer, older;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE); // for the alignment
    __uint(max_entries, CACHE_SETS);
    __type(key, __u32);
    __type(value, struct cache_set);
} rule_cache SEC(".maps");

struct search {
    __u64 address;
    __u64 process;
    __u64 inode;
    __u64 offset;
    long status;
    __u64 is_generated;
    __u32 file;
    __u32 low, high;
    struct unwind_rule rule;
};

static long note_mapping(struct task_struct *task, struct vm_area_struct *vma,
                         struct search *search)
{
    if (vma->vm_flags & VM_EXEC) {
        search->inode = (__u64)BPF_CORE_READ(vma, vm_file, f_inode);
        // Some compilers write through a second mapping of the same memory.
        search->is_generated = !search->inode || (vma->vm_flags & VM_SHARED);
    }
    search->offset = search->address - vma->vm_start + (vma->vm_pgoff << PAGE_SHIFT);
    return 0;
}

// The helper gives up while another thread changes the mappings, which is over in microseconds.
static long find_mapping(__u32 attempt, struct search *search)
{
    search->status =
        bpf_find_vma(bpf_get_current_task_btf(), search->address, note_mapping, search, 0);
    return search->status != -EBUSY;
}

static long find_listed(__u32 index, struct search *search)
{
    struct listed_code *code = bpf_map_lookup_elem(&listed_code, &search->process);
    __u64 at = index;

    barrier_var(at);
    if (!code || at >= MAX_LISTED_MAPPINGS)
        return 1;
    const struct code_mapping *mapping = &code->mappings[at];
    if (mapping->code_pages != bpf_get_current_task_btf()->mm->exec_vm)
        return 1;
    if (search->address < mapping->start || search->address >= mapping->end)
        return 0;
    search->inode = mapping->inode;
    search->offset = search->address - mapping->start + mapping->offset;
    search->status = 0;
    return 1;
}

static long bisect_rows(__u32 step, struct search *search)
{
    if (search->low >= search->high)
        return 1;
    __u32 middle = (search->low + search->high) / 2;
    struct file_place place = {search->file, middle / ROWS_PER_CHUNK};
    struct unwind_chunk *chunk = bpf_map_lookup_elem(&unwind_chunks, &place);
    __u64 index = middle % ROWS_PER_CHUNK;
    barrier_var(index);
    if (!chunk || index >= ROWS_PER_CHUNK) {
        search->rule.kind = RULE_NONE;
        return 1;
    }
    if (chunk->rows[index].offset <= search->offset) {
        search->rule = chunk->rows[index].rule;
        search->low = middle + 1;
    } else {
        search->high = middle;
    }
    return 0;
}

// The slow path. It is global so that the verifier goes through it once. Returns an enum loss.
GLOBAL int locate_in_tables(__u32 process, __u64 address, struct located *located)
{
    struct search search = {.address = address, .process = process};

    bpf_loop(MAPS_BUSY_TRIES, find_mapping, &search, 0);
    if (search.status == -EBUSY)
        bpf_loop(MAX_LISTED_MAPPINGS, find_listed, &search, 0);
    if (search.status == -EBUSY)
        return LOSS_STACK_MAPS_BUSY;
    if (!located || !(search.inode | search.is_generated))
        return LOSS_STACK_NO_RULE;
    if (search.is_generated) {
        located->frame = FRAME_JIT_BIT | address;
        located->rule = (struct unwind_rule){16, -16, RULE_FP, RULE_FP_SAVED | RULE_GUESSED};
        return LOSS_NONE;
    }
    struct file_record *file = bpf_map_lookup_elem(&files, &search.inode);
    if (!file)
        return LOSS_STACK_FILE_PENDING;

    search.file = file->id;
    search.high = file->rows;
    bpf_loop(MAX_ROWS_LOG2 + 1, bisect_rows, &search, 0);
    struct file_place place = {file->id, search.offset};
    located->frame = FRAME(file->id, search.offset);
    located->rule = search.rule;
    located->rule.flags |= file->rule_flags;
    if (bpf_map_lookup_elem(&inner_calls, &place))
        located->rule.flags |= RULE_ALLOCATOR;
    return LOSS_NONE;
}

static __always_inline bool cached_read(const volatile struct cached *entry, __u64 key,
                                        struct located *located)
{
    located->frame = entry->located.frame;
    located->rule_word = entry->located.rule_word;
    return (entry->check ^ located->frame ^ located->rule_word) == key;
}

static __always_inline enum loss locate(__u32 process, __u64 image, __u64 address,
                                        struct located *located)
{
    __u64 key = (image ^ address) * 0x9e3779b97f4a7c15ULL;
    __u32 index = (key >> 40) % CACHE_SETS;
    struct cache_set *set = bpf_map_lookup_elem(&rule_cache, &index);
    if (!set)
        return LOSS_STACK_NO_RULE;
    if (cached_read(&set->newer, key, located) || cached_read(&set->older, key, located))
        return LOSS_NONE;

    enum loss cut = locate_in_tables(process, address, located);
    if (cut)
        return cut;
    set->older = set->newer;
    set->newer.located = *located;
    set->newer.check = key ^ located->frame ^ located->rule_word;
    return LOSS_NONE;
}
