// What container runtimes have written down about their containers.
#pragma once

#include "base/clock.h"

#include <sys/types.h>

// Nothing is looked for again sooner than this.
#define RUNTIMES_RECHECK (100 * MILLISECOND)
#define NO_USER ((uid_t)-1)

// Remembers the files that it has read. The strings it returns last until the next call.
struct runtimes;

struct runtimes *runtimes_open(const char *root);
void runtimes_free(struct runtimes *runtimes);

// Drops the files that have not been asked for since a time.
void runtimes_forget(struct runtimes *runtimes, int64_t since);

// `id` and `namespace` become parts of paths, so the caller vouches for them.
struct runtime_query {
    const char *runtime;
    const char *id;
    const char *namespace; // containerd's; "*" for any
    uid_t user;            // whose rootless storage to search too, or NO_USER
};

// The container's name: "" if it has none, null if the runtime has no record of it.
const char *runtimes_name(struct runtimes *runtimes, struct runtime_query query);

// The id of the runc container whose own cgroup this is, or null. One that starts with a single
// "../" stands for any cgroup that ends with the rest.
const char *runtimes_runc_id(struct runtimes *runtimes, const char *cgroup);
