// Turns the stacks that BPF sends into named backtraces. Safe for any thread.
#pragma once

#include "include/codes.h"
#include "include/unwind.h"
#include "symbol/native.h"

typedef struct namer Namer;

Namer *namer_new(NativeNames *native, bool keeps_interpreter);
// Backtraces must not outlive it, since it owns their frames.
void namer_free(Namer *namer);

void namer_add_stack(Namer *namer, const struct stack_record *record);
void namer_add_code(Namer *namer, const struct code_piece *piece, size_t size);
// Codes count too, and age with the stacks.
size_t namer_stack_count(Namer *namer);
// Forgets the stacks that have not been added again since the last time.
void namer_age_stacks(Namer *namer);

// A new reference, or null for a stack that it does not have.
struct backtrace *namer_backtrace(Namer *namer, uint32_t process, uint64_t stack);
void namer_add_notices(Namer *namer, GArray *notices);
