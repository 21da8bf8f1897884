// A process's address space, as /proc/PID/maps lists it.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct region {
    uint64_t start, end;
    uint64_t offset;
    uint64_t inode;
    bool is_writable, is_executable;
    char name[48]; // its beginning
};

// As struct region, lowest first. Empty if the process has gone.
GArray *regions_of(int pid);
// NULL if nothing is mapped there.
const struct region *region_at(const GArray *regions, uint64_t address);
