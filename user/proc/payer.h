// Which cgroup pays for a tmpfs file. It is the one that first touched each page, and a mount can
// be shared by many.
#pragma once

#include <glib.h>

struct payment {
    int sampled, paid; // pages
};

// Samples an open file's pages, without reading them. `cgroups` is a set of inode numbers. None are
// sampled without root, or if all are swapped out.
struct payment payer_sample(int fd, GHashTable *cgroups);
