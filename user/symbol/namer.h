// Turns the stacks that BPF sends into named backtraces. Safe for any thread.
#pragma once

#include "include/unwind.h"
#include "profile/profile.h"

typedef struct namer Namer;

Namer *namer_new(void);
// Backtraces must not outlive it, since it owns their frames.
void namer_free(Namer *namer);

// Borrows `fd` until the file is retired.
void namer_add_file(Namer *namer, uint32_t id, int fd, const char *path);
// With `keep_names`, reads the file's symbols now for stacks that have not been named yet.
void namer_retire_file(Namer *namer, uint32_t id, bool keep_names);

void namer_add_stack(Namer *namer, const struct stack_record *record);
size_t namer_stack_count(Namer *namer);
// Forgets the stacks that have not been added again since the last time.
void namer_age_stacks(Namer *namer);

// A new reference, or NULL for a stack that it does not have.
struct backtrace *namer_backtrace(Namer *namer, uint64_t stack);
// Frees the names of retired files. Call it when all stacks seen so far have been named.
void namer_drop_retired(Namer *namer);
