// The live heaps of a run's processes, from the kernel's tables. Safe for any thread.
#pragma once

#include "kernel/kernel.h"
#include "symbol/namer.h"

typedef struct heaps Heaps;

Heaps *heaps_new(Kernel *kernel, Namer *namer, struct measures measures);
void heaps_free(Heaps *heaps);

enum following {
    FOLLOW_PROBES,  // its allocator has probes on returns and frees
    FOLLOW_SAMPLES, // a sampler tells of its blocks
};

// From now on the process has a heap in each snapshot, unless frees may have been missed.
void heaps_follow(Heaps *heaps, const struct process_identity *identity, enum following following);
// Its sampler takes one block in about so many bytes, or every block for 0.
void heaps_note_sampling(Heaps *heaps, uint32_t process, double interval);
// `last` is the kernel's last word on it, or null if that was lost.
void heaps_close(Heaps *heaps, uint32_t process, const struct process_event *last,
                 bool is_replaced);
// What is alive stays as it is, since the counting has stopped.
void heaps_freeze(Heaps *heaps);
// Reads what the kernel knows of each process, while they are still there.
void heaps_catch_up(Heaps *heaps);

// Readable when many mappings wait to be taken.
int heaps_mappings_fd(const Heaps *heaps);
void heaps_take_mappings(Heaps *heaps);
void heaps_add_lifetimes(Heaps *heaps, uint32_t process, unsigned row, struct amount calls);
// Adds a point to each history, and takes the blocks of ended processes out of the kernel.
void heaps_step(Heaps *heaps);

// Gives the profile's processes their heaps, and their rows their holdings.
void heaps_fill(Heaps *heaps, Profile *profile);
