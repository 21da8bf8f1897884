// The names that a runtime gives its generated code, as lines of "START SIZE NAME" in a file.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct perf_map PerfMap;

PerfMap *perf_map_new(void);
void perf_map_free(PerfMap *map);

// Reads what has been added since the last time, or all of it if it has been written anew.
void perf_map_update(PerfMap *map, int fd);
// The last name that was given to an address, or null. Valid until the next update.
const char *perf_map_find(const PerfMap *map, uint64_t address, uint64_t *displacement);
size_t perf_map_bytes(const PerfMap *map);
