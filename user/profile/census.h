// What one process's heap holds at one moment, whatever its runtime. Strings are interned and
// printable.
#pragma once

#include "profile/profile.h"

#define UNMEASURED INT64_MIN

enum census_table {
    TABLE_TOTALS, // these add up to the anonymous RSS
    TABLE_TYPES,
    TABLE_INTERNAL_TYPES, // the same objects, by how their runtime lays them out
    TABLE_HOLDERS,
    TABLE_WASTE,
    TABLE_STRINGS,
    TABLE_HEAPS,
    TABLE_SIZE_CLASSES,
    TABLE_COUNT,
};

// With their names in JSON and CSV, where docs/formats.md says what they mean in each table. A new
// one goes last, so that CSV's columns keep their places.
#define CENSUS_FIGURES(X)                                                                          \
    X(COUNT, "count")                                                                              \
    X(BYTES, "bytes")                                                                              \
    X(SIZEOF, "sizeof_bytes")                                                                      \
    X(PAYLOAD, "payload_bytes")                                                                    \
    X(HEADER, "header_bytes")                                                                      \
    X(SPARE, "spare_bytes")                                                                        \
    X(ROUNDING, "rounding_bytes")                                                                  \
    X(NONRESIDENT, "nonresident_bytes")                                                            \
    X(ENTRIES, "entries")                                                                          \
    X(OVERHEAD, "overhead_bytes")                                                                  \
    X(FREE, "free_bytes")                                                                          \
    X(FREE_RESIDENT, "free_resident_bytes")                                                        \
    X(CACHED, "cached_bytes")                                                                      \
    X(ARENAS, "arenas")                                                                            \
    X(BLOCK, "block_bytes")                                                                        \
    X(FREE_BLOCKS, "free_blocks")                                                                  \
    X(USED_POOLS, "used_pools")                                                                    \
    X(FULL_POOLS, "full_pools")                                                                    \
    X(EMPTY_POOLS, "empty_pools")                                                                  \
    X(COUNT_GROWTH, "count_growth")                                                                \
    X(BYTES_GROWTH, "bytes_growth")                                                                \
    X(ENTRIES_GROWTH, "entries_growth")                                                            \
    X(SLOT, "slot_bytes")                                                                          \
    X(MALLOC, "malloc_bytes")                                                                      \
    X(EMBEDDED, "embedded")                                                                        \
    X(SPILLED, "spilled")

enum census_figure {
#define X(constant, name) OF_##constant,
    CENSUS_FIGURES(X)
#undef X
    FIGURE_COUNT,
};

struct census_row {
    const char *name;
    const char *kind;         // of a holder or of waste; else null
    const char *type;         // of what a holder names; else null
    const char *value;        // a string's contents, if they were asked for
    const char *meaning;      // a phrase for people, or null
    int64_t of[FIGURE_COUNT]; // or UNMEASURED
};

struct saving {
    uint64_t count, bytes;
};

typedef struct census {
    struct about about;
    int64_t time;          // of its start, by clock_now()
    int64_t anonymous;     // resident bytes, or UNMEASURED if the process could not be read
    int64_t swapped;       // bytes
    int64_t torn;          // structures that changed while they were read
    const char *coverage;  // "heap" or "reachable"; null if no objects were counted
    double paused_seconds; // or 0
    double growth_seconds; // since the census that it was compared with, or 0
    GPtrArray *tables[TABLE_COUNT]; // of struct census_row; null if not measured
    GHashTable *index;
    GHashTable *names; // a text keeper, for all that its rows and description point at
    GArray *notices;
} Census;

extern const char *const census_table_names[TABLE_COUNT];
extern const char *const census_figure_names[FIGURE_COUNT];

Census *census_new(const struct about *about);
void census_free(Census *census);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Census, census_free)

// Makes a table measured, though it may stay empty.
void census_open_table(Census *census, enum census_table table);
// Finds a row, or adds one with nothing measured. The names may be a target's own bytes.
struct census_row *census_row(Census *census, enum census_table table, const char *kind,
                              const char *name);
void census_add(struct census_row *row, enum census_figure figure, uint64_t amount);
// Types of one name share a row, which has the size that they report only if all do.
void census_add_type(struct census_row *row, uint64_t count, uint64_t own_size, bool is_size_known);
// Adds to a row of the totals.
void census_total(Census *census, const char *name, uint64_t bytes, const char *meaning);
// Adds to a row of waste, and returns it; null if nothing would be saved.
struct census_row *census_waste(Census *census, const char *kind, const char *name,
                                struct saving saving, const char *meaning);
// Sorts types, holders and waste: by growth where there is any, and then by bytes.
void census_sort(Census *census);
// The share of the anonymous RSS that is not in the "unexplained" row.
double census_explained_pct(const Census *census);

// Gives the totals, types and holders of `after` their growth. What has gone gets a row of zeros.
void census_compare(Census *after, const Census *before);
// The rows of a compared table that grew, most first. They are borrowed.
GPtrArray *census_grown(const Census *census, enum census_table table);
