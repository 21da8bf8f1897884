// The kernel's word on watched memory cgroups: their OOM kills, and the programs that they start.
#pragma once

#include "base/error.h"
#include "include/charge.h"

#include <stdint.h>

typedef struct memcg Memcg;

Memcg *memcg_open(uint32_t pid_namespace, GError **error);
void memcg_free(Memcg *memcg);

// `cgroup` is the inode number of its directory. False if too many are watched.
bool memcg_watch(Memcg *memcg, uint64_t cgroup);
void memcg_forget(Memcg *memcg, uint64_t cgroup);

// Readable after a kill.
int memcg_fd(const Memcg *memcg);
// Appends what has happened since the last call: struct oom_kill, and struct sighting.
void memcg_take(Memcg *memcg, GArray *kills, GArray *programs);
// The counters as they are at a kill. On v1 they tell more than memory.stat does.
bool memcg_read(Memcg *memcg, const char *directory, struct charge *charge);
// Of a file that is `pages` long. `handle` may come from O_PATH.
struct page_sample memcg_sample_pages(Memcg *memcg, int handle, uint64_t pages);
