// Names the frames of native code. Safe for any thread.
#pragma once

#include "profile/profile.h"

typedef struct native_names NativeNames;

NativeNames *native_names_new(void);
void native_names_free(NativeNames *names);

// Borrows `fd` until the file is retired.
void native_add_file(NativeNames *names, uint32_t id, int fd, const char *path);
// With `keep_names`, reads the file's symbols now for stacks that have not been named yet.
void native_retire_file(NativeNames *names, uint32_t id, bool keep_names);
// Frees the names of retired files. Call it when all stacks seen so far have been named.
void native_drop_retired(NativeNames *names);

// Appends the struct frames that one of BPF's stands for, innermost first. They live as long as
// `names`.
void native_name(NativeNames *names, uint32_t process, uint64_t frame, GPtrArray *frames);
