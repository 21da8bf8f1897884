// The loaded BPF programs and their maps.
#pragma once

#include "include/counts.h"
#include "include/process.h"
#include "include/site.h"
#include "kernel/uprobes.h"

#include <bpf/libbpf.h>

#define MAPPING_RING_BYTES (4 << 20)

typedef struct kernel Kernel;

enum ring {
    RING_PROCESSES, // struct process_event
    RING_ALERTS,    // struct budget_alert
    RING_STACKS,    // struct stack_record, or nothing: "empty the counts"
    RING_CODES,     // struct code_piece
    RING_MAPPINGS,  // struct mapping_event
};

// kernel.c

// Completes the settings that describe heapsnoop itself and this machine.
Kernel *kernel_open(struct settings settings, GError **error);
void kernel_free(Kernel *kernel);

// Starts or stops counting first touches, if the settings allow for them.
bool kernel_watch_faults(Kernel *kernel, bool watches, GError **error);

const struct settings *kernel_settings(const Kernel *kernel);
Uprobes *kernel_uprobes(const Kernel *kernel);
const struct process_identity *kernel_self(const Kernel *kernel);
// Free with ring_buffer__free().
struct ring_buffer *kernel_ring(Kernel *kernel, enum ring ring, ring_buffer_sample_fn handle,
                                void *context);
// Has the same buffer read a further ring.
void kernel_add_ring(Kernel *kernel, struct ring_buffer *buffer, enum ring ring,
                     ring_buffer_sample_fn handle, void *context);
// Another tracer's return probes, at any time in the run.
bool kernel_has_met_returns(const Kernel *kernel);
void kernel_set_trap_costs(Kernel *kernel, struct trap_costs costs);
struct trap_costs kernel_trap_costs(const Kernel *kernel);
// Across the run.
uint64_t kernel_losses(const Kernel *kernel, enum loss loss);

// processes.c: each is false, or empty, once the process has gone

bool kernel_enrol(Kernel *kernel, int pid, struct process_identity *identity);
// As struct code_mapping.
GArray *kernel_list_code(Kernel *kernel, int pid);
// The inode that a mapping of this file would have, or 0.
uint64_t kernel_inode_of(Kernel *kernel, int fd);
// `result` may be null.
bool kernel_steer(Kernel *kernel, const struct process_identity *identity, enum command_type type,
                  uint32_t argument, struct command *result);
bool kernel_set_interpreters(Kernel *kernel, const struct process_identity *identity,
                             const struct interpreters *interpreters);
// After an exec it is false too, but gives the state of the program that took over.
bool kernel_read_process(Kernel *kernel, const struct process_identity *identity,
                         struct process_state *state);

// tables.c: for one thread at a time

bool kernel_add_site(Kernel *kernel, const struct site *site, uint64_t *cookie);
const volatile uint32_t *kernel_site_activity(const Kernel *kernel, uint64_t cookie);
void kernel_remove_site(Kernel *kernel, uint64_t cookie);
// `mappings` is from kernel_list_code(), or null to take them away.
void kernel_put_mappings(Kernel *kernel, uint64_t process, const GArray *mappings);
// `inner_calls` holds uint32_t and `rows` struct unwind_row. Either may be null. The record is
// stored even if there was no room for them.
bool kernel_put_file(Kernel *kernel, uint64_t inode, struct file_record *record,
                     const GArray *inner_calls, const GArray *rows);
void kernel_remove_file(Kernel *kernel, uint64_t inode, const struct file_record *record,
                        const GArray *inner_calls);

// live.c

// Is given each entry, and says whether to keep it.
typedef bool (*kernel_visitor)(const void *key, const void *value, void *context);

// struct block_key and struct block
void kernel_sweep_blocks(Kernel *kernel, kernel_visitor keeps, void *context);
// struct holder_key and struct holder
void kernel_sweep_holders(Kernel *kernel, kernel_visitor keeps, void *context);

// counts.c: for one thread at a time

struct count_batch {
    const struct count_key *keys;
    const struct count *counts;
    unsigned length;
};

// All that was counted since the last call, which also ends the life of the last batch.
struct count_batch kernel_take_counts(Kernel *kernel);
// From now on each stack's frames, and each code's names, are sent again.
void kernel_forget_stacks(Kernel *kernel);
