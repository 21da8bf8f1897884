// The function names of one file, compact enough to keep after the file is closed.
#pragma once

#include <stdint.h>

typedef struct symbols Symbols;

// A file that cannot be read gives a table with no names.
Symbols *symbols_read(int fd);
void symbols_free(Symbols *symbols);

// The demangled name of the function that holds a file offset, or NULL. Free with g_free.
char *symbols_find(const Symbols *symbols, uint64_t offset, uint64_t *displacement);
