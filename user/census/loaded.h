// A file of code as a process has loaded it.
#pragma once

#include "elf/image.h"
#include "proc/mappings.h"

typedef struct loaded_code {
    int fd; // starts as -1, and stays so if the file cannot be opened
    char *path;
    Image *image;
    uint64_t bias;
} LoadedCode;

bool loaded_open(int pid, const struct mapping *code, LoadedCode *file);
void loaded_close(LoadedCode *file);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LoadedCode, loaded_close)

// Where a symbol is in the process, or 0. A program that links a library may hold a copy of its
// variable, which then is the real one.
uint64_t loaded_symbol(const LoadedCode *file, const LoadedCode *program, const char *name);
