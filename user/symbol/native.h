// Names the frames of native code. Safe for any thread. Only the last two functions can be held up
// by the reading of a file.
#pragma once

#include "include/process.h"
#include "include/unwind.h"
#include "profile/profile.h"
#include "symbol/debuginfod.h"

typedef struct native_names NativeNames;

// Takes over `debuginfod`, which may be null.
NativeNames *native_names_new(Debuginfod *debuginfod);
void native_names_free(NativeNames *names);

// Takes over `fd`, which `pid` has mapped, and keeps it open until the file is retired.
void native_add_file(NativeNames *names, uint32_t id, int fd, const char *path, int pid);
// Tells of frames that will be asked for, perhaps only after their files have been retired.
void native_expect(NativeNames *names, const struct stack_record *stack);
// Soon names the frames that are expected of it, and closes it.
void native_retire_file(NativeNames *names, uint32_t id);

// For generated code; see jit.h. `parent` is an id, or 0.
void native_see_process(NativeNames *names, const struct process_identity *identity,
                        uint32_t parent, bool wants_stacks);
void native_end_process(NativeNames *names, uint32_t process, bool keep_names);

// Appends the struct frames that one of BPF's stands for, innermost first. They live as long as
// `names`.
void native_name(NativeNames *names, uint32_t process, uint64_t frame, GPtrArray *frames);
// Call it when all stacks seen so far have been named. Frees what is no longer needed, and adds a
// struct notice for each reason why names are missing.
void native_end_period(NativeNames *names, GArray *notices);
