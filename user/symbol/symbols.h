// The function names of one file, in a compact form.
#pragma once

#include "elf/image.h"

typedef struct symbols Symbols;

// A file that cannot be read gives a table with no names.
Symbols *symbols_read(int fd);
// The same for a debug file, which does not say where in `program` the code lies. `fd` may be -1.
Symbols *symbols_read_debug(int fd, const Image *program);
void symbols_free(Symbols *symbols);
// 0 for null.
size_t symbols_bytes(const Symbols *symbols);

// The symbol of the function that holds a file offset, or null.
const char *symbols_find(const Symbols *symbols, uint64_t offset, uint64_t *displacement);
