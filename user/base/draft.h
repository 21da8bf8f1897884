// Writes a file so that it is whole or as it was. A new one is for its owner alone, who under sudo
// is the user who ran it. What cannot be replaced (a device, a pipe, /dev/stdout, a file that is
// mounted or in a closed folder) is written in place.
#pragma once

#include "base/error.h"

#include <stdio.h>

typedef struct draft Draft;

// Checks at once that the path can be written, and leaves nothing there.
Draft *draft_open(const char *path, GError **error);
// For one that will grow: it is there at once and stays the same file, so `tail -f` can follow it.
Draft *draft_open_log(const char *path, GError **error);
// Drops what has not been committed.
void draft_free(Draft *draft);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Draft, draft_free)

enum drafting {
    DRAFT_REPLACE,
    DRAFT_APPEND, // to what this draft has committed, if anything
};

// A stream that lasts until the commit, which reports any failure. Signals wait meanwhile.
FILE *draft_begin(Draft *draft, enum drafting how);
bool draft_commit(Draft *draft, GError **error);
// The error for a write that failed with this errno. It is false.
bool draft_fail(GError **error, const char *where, int cause);
// Whether a later text can take the place of an earlier one, as it cannot in a pipe.
bool draft_can_replace(const Draft *draft);
