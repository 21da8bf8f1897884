// Stands in for the kernel, so that BPF's own walkers run on the host against a recorded thread.
#pragma once

#include "vmlinux/kernel.h"

#include <glib.h>
#include <stdint.h>
#include <string.h>

#define SEC(name)
#define __uint(name, value) int (*name)[value] // NOLINT: these are libbpf's names
#define __type(name, type) typeof(type) *name  // NOLINT
#define __weak                                 // NOLINT
#define __noinline static                      // NOLINT
#define barrier_var(variable) (void)(variable)
#define READ_ONE(object, field) ((object) ? (object)->field : 0)
#define READ_TWO(object, field, next) READ_ONE((object)->field, next)
#define THIRD(a, b, third, ...) third
#define BPF_CORE_READ(object, ...) THIRD(__VA_ARGS__, READ_TWO, READ_ONE, )(object, __VA_ARGS__)

// The program that includes this says what the thread's world is.
static bool machine_read(uint64_t address, void *buffer, size_t length);
static bool machine_mapping(uint64_t address, struct vm_area_struct *mapping);
static void machine_receive(const void *record, size_t size);

static struct task_struct machine_task;
static GHashTable *machine_maps; // all in one, by the map's address and the key

// Arrays are told from hashes by their 32-bit keys, and have every entry from the start.
static inline void *machine_entry(const void *map, const void *key, size_t key_size, size_t size,
                                  bool create)
{
    g_autoptr(GByteArray) name = g_byte_array_new();
    g_byte_array_append(g_byte_array_append(name, (void *)&map, sizeof(map)), key, key_size);
    g_autoptr(GBytes) bytes = g_bytes_new(name->data, name->len);
    void *value = g_hash_table_lookup(machine_maps, bytes);

    if (!value && (create || key_size == sizeof(__u32)))
        g_hash_table_insert(machine_maps, g_bytes_ref(bytes), value = g_malloc0(size));
    return value;
}

#define MAP_ENTRY(map, at, create)                                                                 \
    ((typeof((map)->value))machine_entry(map, at, sizeof(*(map)->key), sizeof(*(map)->value),      \
                                         create))
#define bpf_map_lookup_elem(map, at) MAP_ENTRY(map, at, false)
#define bpf_get_current_task_btf() (&machine_task)
#define bpf_ringbuf_query(ring, what) ((void)(ring), 0)
#define bpf_ringbuf_output(ring, data, size, flags) ((void)(flags), machine_receive(data, size), 0)
#define bpf_loop(count, step, context, flags)                                                      \
    for (__u32 turn = 0; turn < (count) && !step(turn, context); turn++)
#define bpf_find_vma(task, address, note, context, flags)                                          \
    ({                                                                                             \
        struct vm_area_struct mapping;                                                             \
        machine_mapping(address, &mapping) ? note(task, &mapping, context) : -ENOENT;              \
    })

static inline long bpf_probe_read_user(void *buffer, size_t length, const void *address)
{
    if (!length || machine_read((uintptr_t)address, buffer, length))
        return 0;
    memset(buffer, 0, length);
    return -1;
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-function"
#include "bpf/stack/walk.h"
#pragma GCC diagnostic pop

// What a recording holds besides memory, mappings and rules.
struct stopped_thread {
    __u64 pc, sp, fp, thread_pointer;
    struct python python;
};

static inline void machine_reset(void)
{
    g_clear_pointer(&machine_maps, g_hash_table_unref);
    machine_maps =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, g_free);
}

// A file's id serves as the address of its inode. Rows must come in order.
static inline void machine_add_row(uint32_t file, struct unwind_row row)
{
    struct file_record *record = MAP_ENTRY(&files, &(__u64){file}, true);
    struct file_place place = {file, record->rows / ROWS_PER_CHUNK};

    record->id = file;
    MAP_ENTRY(&unwind_chunks, &place, true)->rows[record->rows++ % ROWS_PER_CHUNK] = row;
}

static inline const struct stack_record *machine_walk(const struct stopped_thread *thread)
{
    static struct walk walk;
    struct process_state state = {.interpreters.python = thread->python};
    struct registers registers = {
        {[REG_STACK] = thread->sp, [REG_FRAME] = thread->fp}, thread->pc, 0};

    walk = (struct walk){};
    machine_task.thread.fsbase = thread->thread_pointer;
    walk_start(&walk, &state, &registers);
    walk_finish(&walk, &state);
    return &walk.record;
}
