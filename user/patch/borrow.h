// Borrows one thread of a process to make system calls. No code is written, and if heapsnoop dies
// at any moment the thread finishes the call at hand and puts itself back.
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct borrowed Borrowed;
typedef bool (*borrow_job)(Borrowed *thread, void *context, GError **error);

struct borrow_request {
    int pid;
    bool is_held; // the calling thread traces it, and it is stopped at the end of a system call
    uint64_t call, sigreturn; // where its code has X86_CALL_AND_RETURN and X86_SIGRETURN
    const GArray *mappings;
    borrow_job job;
    void *context;
};

// Refuses, before it changes anything, where a system call might not be safe.
bool borrow(const struct borrow_request *request, GError **error);

// The result, or a negative errno.
int64_t borrowed_call(Borrowed *thread, long number, const uint64_t arguments[6]);
#define BORROWED_CALL(thread, number, ...)                                                         \
    borrowed_call(thread, number, (const uint64_t[6]){__VA_ARGS__})
// The address of a copy of a short text, which lasts until the next one.
uint64_t borrowed_text(Borrowed *thread, const char *text);
int borrowed_tid(const Borrowed *thread);
