// A process's memory, read-only pages included. No protection is changed to write to them.
#pragma once

#include <glib.h>
#include <stddef.h>
#include <stdint.h>

// A descriptor, or -1. It is bound to the address space that the process has now.
int space_open(int pid);
// What keeps heapsnoop from a process's memory and files, with its cure; or null.
const char *space_obstacle(int pid);
bool space_read(int memory, uint64_t address, void *buffer, size_t size);
bool space_write(int memory, uint64_t address, const void *buffer, size_t size);
// 0 if it cannot be read.
uint64_t space_word(int memory, uint64_t address);
// The load biases of the loaded objects, as uint64_t, in the order in which the dynamic loader
// searches them. `debug` is the address of its r_debug.
GArray *space_link_map(int memory, uint64_t debug);

// Stores an aligned word if it still holds `old`.
bool space_swap(int memory, uint64_t address, uint64_t old, uint64_t new);
// The same in a library that may be unloaded. `loader_state` is the address of r_debug's r_state.
bool space_swap_unloadable(int memory, uint64_t loader_state, uint64_t address, uint64_t old,
                           uint64_t new);
