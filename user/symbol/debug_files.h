// Finds the files that hold a program's debug information.
#pragma once

#include "elf/image.h"
#include "symbol/debuginfod.h"

// Each is -1 if there is none.
struct debug_pair {
    int fd;  // may stand for the program itself
    int alt; // what dwz has moved out of it
};

typedef struct debug_files DebugFiles;

// Opens what the root of `pid` holds for the program at `fd`, since that root may be gone by the
// time that names are needed. It reads only headers.
DebugFiles *debug_files_open(int fd, const Image *image, const char *path, int pid);
void debug_files_free(DebugFiles *files);

// Chooses among those, the host's and the servers'. The descriptors remain its own.
struct debug_pair debug_files_choose(DebugFiles *files, Debuginfod *debuginfod);
