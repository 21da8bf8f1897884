// What a file says of the CRuby in it, and how Ruby names its frames.
#pragma once

#include "elf/image.h"
#include "include/ruby.h"

struct ruby_version {
    unsigned major, minor; // 0 if it does not say
};

// False if the file holds no interpreter.
bool ruby_version_of(Image *image, struct ruby_version *version);

// "rb3.1", interned.
const char *ruby_version_name(struct ruby_version version);

// Fails for a version that has not been measured.
bool ruby_layout_of(struct ruby_version version, struct ruby_layout *layout);

// "block in Shelf#fill" for "block in fill" and "Shelf". `owner` may be null. Free with g_free.
char *ruby_qualify(const char *label, const char *owner, bool is_singleton);
// For a frame of this kind whose label cannot be read, or null. These labels are constants in the
// interpreter's file, of which a fork has few pages mapped.
const char *ruby_usual_label(unsigned kind);
// Whether the file is part of Ruby itself.
bool ruby_is_builtin(const char *file);
