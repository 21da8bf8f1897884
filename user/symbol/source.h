// Finds source lines and inlined calls in one file's DWARF. A unit is indexed when an address first
// falls in it.
#pragma once

#include <glib.h>
#include <stdint.h>

#define MAX_INLINED 64

// What is known of one frame. Its strings are null, or names that last as long as the source.
struct origin {
    const char *function, *file;
    unsigned line;
    uint64_t displacement;
};

typedef struct source Source;

// Borrows all three. `alt` is the file that dwz has moved shared entries to, or -1. `code` holds
// the program's executable segments, as struct range.
Source *source_open(int fd, int alt, const GArray *code);
void source_free(Source *source);

// Fills in the function, file and line of at least one frame, innermost first, and returns how
// many. The last is the real function's. Its name is looked up only with `wants_name`, and then its
// displacement too.
unsigned source_find(Source *source, uint64_t address, bool wants_name,
                     struct origin origins[MAX_INLINED + 1]);

size_t source_bytes(const Source *source);
// Whether some of it was left unread, as too large.
bool source_is_cut_short(const Source *source);
