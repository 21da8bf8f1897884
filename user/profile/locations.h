// Sums stacks by line, function, file or module.
#pragma once

#include "profile/arrange.h"

enum by {
    BY_STACK,
    BY_LINE,
    BY_FUNCTION,
    BY_FILE,
    BY_MODULE,
    BY_COUNT,
};

// Ends with null.
extern const char *const by_names[];

// It has only the names that its kind of row has. Code with no line falls back to its function, and
// code with no file to its module.
struct location {
    enum frame_kind kind;
    const char *function; // where several share a line, that of the largest stack
    bool named;           // else the function is a module and an offset
    const char *file;
    unsigned line;
    const char *module; // by module, a Python frame's is its file
    uint32_t layers;    // LAYER_BITs
    struct tally tally;
    struct holding *holding; // or null; judged if the process is
};

// In the order of stacks. A stack counts for the frame that it is charged to, or if `cumulative`
// once for each location that it passes through.
GPtrArray *process_locations(const struct process *process, enum by by, bool cumulative,
                             enum sort sort);
