// A process's address space.
#pragma once

#include "base/error.h"

#include <stdint.h>

struct mapping {
    uint64_t start, end, offset;
    uint64_t anonymous, swapped; // bytes; the first are resident
    uint64_t inode;              // 0 if there is no file
    char *name;                  // a path, "[heap]" and the like, or ""
    bool is_readable, is_writable, is_code, is_shared;
};

// As struct mapping, in order of address. Null, or empty, if the process has gone.
GArray *mappings_read(int pid, GError **error);
// The same without the sizes, which the kernel takes long to add up. Empty on any failure.
GArray *mappings_list(int pid);
// Null if nothing is mapped there.
const struct mapping *mapping_at(const GArray *mappings, uint64_t address);
// The first that ends above the address, or null.
const struct mapping *mappings_from(const GArray *mappings, uint64_t address);
