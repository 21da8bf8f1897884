// Which cgroup pays for a tmpfs file. It is the one that first touched each page, and a mount can
// be shared by many.
#pragma once

#include "kernel/memcg.h"
#include "proc/tmpfs.h"

struct payer {
    Memcg *memcg;        // or null
    GHashTable *cgroups; // a set of inode numbers
};

// A tmpfs_sampler for a struct payer. No page is sampled without BPF, or if all are swapped out.
struct payment payer_sample(int handle, void *context);
