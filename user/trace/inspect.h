// Looks at processes without probing them: the probes that would be placed, and any left behind.
#pragma once

#include "trace/target.h"

#include <stdint.h>

struct inspected_site {
    const char *function;
    const char *layer;
    uint64_t offset;
    bool stepped;
    bool has_breakpoint; // in the process now
};

// A file with an allocator. Its strings are interned and printable.
struct inspected_file {
    const char *path;
    const char *gap; // or null
    GArray *sites;
    bool repaired;
};

struct inspected_process {
    int pid;
    const char *comm;
    GArray *files;
};

// As struct inspected_process; freeing the array frees all. With `repair`, has the kernel take out
// breakpoints that no tracer owns any more, which a kill in the middle of an attach can leave.
GArray *inspect_target(const struct target *target, bool repair, GError **error);
