// What a census needs of each runtime whose objects it can count.
#pragma once

#include "census/glibc.h"
#include "census/loaded.h"
#include "census/take.h"

struct census_reading {
    const struct census_options *options;
    Census *census;
    Memory *memory;
    Glibc *glibc;      // or null
    const char *stage; // for people who wait
};

// What objects have been charged of the resident part of glibc's heap.
struct malloc_share {
    uint64_t resident, overhead;
};

// Its functions are called in this order, and take what `open` returned.
struct reader {
    const char *library; // part of the path of the library that its interpreter may be in
    // Names the census's runtime if the file holds this one. Null if not, or else with a notice.
    void *(*open)(const struct census_reading *reading, const LoadedCode *file,
                  const LoadedCode *program);
    // For each of malloc's live chunks.
    block_visitor add_block;
    // For resident pages of no known use, in order. Returns the size of what starts there, or 0.
    uint64_t (*try_page)(void *self, uint64_t page);
    // Adds its tables and totals.
    struct malloc_share (*report)(void *self, struct census_reading *reading);
    void (*close)(void *self);
    // At any time: how many objects it has come to in this stage.
    uint64_t (*progress)(const void *self);
};

extern const struct reader python_reader, ruby_reader;

// The reader for the process's interpreter, with what it opened; null if none can be read.
const struct reader *reader_find(const struct census_reading *reading, void **self);
// For `open`: says why a file's objects are not counted.
void reader_refuse(Census *census, const char *code, const char *path, const char *reason,
                   const char *cure);
