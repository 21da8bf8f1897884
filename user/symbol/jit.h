// Names generated code from each process's /tmp/perf-PID.map.
#pragma once

#include "include/process.h"

#include <stdint.h>

typedef struct jit Jit;

Jit *jit_new(void);
void jit_free(Jit *jit);

// These two are for any thread, and wait for no reading.

// With `wants_stacks` it holds on to the process's /tmp, which is out of reach once it has gone.
// Call it again now and then, since a process can change its root and its user.
void jit_see_process(Jit *jit, const struct process_identity *identity, uint32_t parent,
                     bool wants_stacks);
// Returns whether it has left a map, which stays open until jit_read_last().
bool jit_end_process(Jit *jit, uint32_t id, bool keep_names);

// The rest are for one thread at a time.

void jit_read_last(Jit *jit, uint32_t process);
// Interned, or null.
const char *jit_find(Jit *jit, uint32_t process, uint64_t address, uint64_t *displacement);
// Call it when all stacks seen so far have been named. A map is read at most once in between.
void jit_end_period(Jit *jit);
// Whether a map was left unread for want of memory.
bool jit_is_cut_short(const Jit *jit);
