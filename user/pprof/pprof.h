// The saved format: gzipped pprof, with all else that a view shows in fields of our own.
#pragma once

#include "base/error.h"
#include "profile/census.h"

#include <stdio.h>

#define PPROF_MOST_BYTES (512 << 20) // before compression
#define PPROF_MOST_FRAMES (1 << 27)  // in all stacks together, since a few bytes can stand for many
#define PPROF_MOST_PROCESSES 100000
#define PPROF_IS_CROWDED                                                                           \
    "it has over " G_STRINGIFY(PPROF_MOST_PROCESSES) " processes, the limit for a profile"
#define PPROF_IS_FOREIGN                                                                           \
    "it is not a pprof profile, or not a whole one; save a run with -o FILE.pb.gz"
#define PPROF_IS_DAMAGED "it is damaged: its samples do not match its tables"

struct saved {
    const char *command;       // whose view `report` gives: top, hist, stacks, leaks or objects
    const Profile *profile;    // sifted, and not grouped; with censuses, it gives only the period
    const GPtrArray *censuses; // or null
    bool prefers_live;         // other tools then open it at inuse_space, as they do for `leaks`
    bool is_plain;             // pprof's own fields alone, for a collector
};

// False if it is too large to be read again. The stream's own errors are the caller's to check.
bool pprof_write(FILE *out, const struct saved *saved, GError **error);
GBytes *pprof_bytes(const struct saved *saved, GError **error);
// As a draft does: the file is whole, or as it was.
bool pprof_save(const char *path, const struct saved *saved, GError **error);

// What a file holds. Free the profiles that share its stacks first, since it owns their frames.
typedef struct loaded {
    const char *command;
    Profile *profile;
    GPtrArray *censuses; // or null
    bool prefers_live;
    GPtrArray *frames;
} Loaded;

// Ours, or another writer's heap profile. "-" is standard input.
Loaded *pprof_load(const char *path, GError **error);
void loaded_free(Loaded *loaded);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Loaded, loaded_free)
