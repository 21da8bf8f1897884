// What a file says of the CPython in it.
#pragma once

#include "elf/image.h"
#include "include/python.h"
#include "runtime/python_heap.h"

struct python_version {
    unsigned major, minor; // 0 for one before 3.9
    bool is_free_threaded;
};

// False if the file holds no interpreter.
bool python_version_of(Image *image, struct python_version *version);

// "py3.11", interned.
const char *python_version_name(struct python_version version);

// The offsets that the file publishes, if it does and `published` asks for them, or else those from
// the version's headers. Fails for a version that has none.
bool python_layout_of(Image *image, struct python_version version, bool published,
                      struct python_layout *layout);
// Whether the interpreter's own types agree with a layout, and BPF has room for it.
bool python_layout_fits(Image *image, const struct python_layout *layout);
// Fails unless the version is known, and the interpreter's own types agree with its headers.
bool python_heap_layout_of(Image *image, struct python_version version,
                           const struct python_layout *layout, struct python_heap_layout *heap);
