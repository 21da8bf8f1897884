// Finds the largest files of tmpfs and shared memory that a cgroup pays for.
#pragma once

#include <glib.h>
#include <stdint.h>

struct payment {
    int sampled, paid; // pages
};

// `handle` is from O_PATH, since opening a file would break a lease on it.
typedef struct payment tmpfs_sampler(int handle, void *payer);

struct tmpfs_file {
    char *path;     // the target's own bytes
    unsigned count; // of a folder's small files, which are taken together; else 0
    int64_t size;   // in memory or in swap
    struct payment payment;
    uint64_t device, inode;
    uint64_t number; // by writers_file()
    bool is_deleted; // or never had a name
    int holder;      // a process that has it open or mapped, or 0
};

struct tmpfs_search {
    const GPtrArray *vantages;
    const GArray *pids; // ints
    tmpfs_sampler *sample;
    void *payer;
    int64_t charge;   // which the files are to explain
    bool needs_proof; // or a file whose payer is not known counts, if it fits in the charge
};

// Largest first. *is_whole is false if the search was cut short.
GArray *tmpfs_search(struct tmpfs_search search, bool *is_whole);
// The part of its size that the cgroup pays for.
int64_t tmpfs_paid(const struct tmpfs_file *file);
int64_t tmpfs_sum(const GArray *files);
bool tmpfs_is_among(const GArray *files, const struct tmpfs_file *file);
