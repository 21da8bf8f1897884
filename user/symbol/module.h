// All that can name the code of one program or library. It reads nothing until it is asked.
// For one thread at a time.
#pragma once

#include "symbol/debuginfod.h"
#include "symbol/source.h"

typedef struct module Module;

// Takes over `fd`, which `pid` has mapped. Borrows `debuginfod`, which may be null.
Module *module_open(int fd, const char *path, int pid, Debuginfod *debuginfod);
void module_free(Module *module);

// Fills in at least one frame, innermost first, and returns how many. Only the last may have no
// function.
unsigned module_find(Module *module, uint64_t offset, struct origin origins[MAX_INLINED + 1]);

// Null if it has none.
const char *module_build_id(const Module *module);
// Of the DWARF and the symbols that it has read.
size_t module_bytes(const Module *module);
// Frees what it has read, which it will read again if need be.
void module_unload(Module *module);
// Whether some of its DWARF was left unread, as too large.
bool module_is_cut_short(const Module *module);
