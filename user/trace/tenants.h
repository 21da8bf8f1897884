// The cgroups that are accounted as one: containers, services, and others that have a limit.
#pragma once

#include "trace/target.h"

struct tenant {
    char *directory;
    char *cgroup;               // printable
    uint64_t inode;             // tells it from another at the same path
    struct container container; // all NULL if it is none
};

typedef struct tenancy Tenancy;

// Borrows the target.
Tenancy *tenancy_open(const struct target *target, GError **error);
void tenancy_free(Tenancy *tenancy);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tenancy, tenancy_free)

// Those that the target means now, as struct tenant. A named target that means none is an error.
GPtrArray *tenancy_list(Tenancy *tenancy, GError **error);
// The cgroup that has taken the place of one that has gone, or NULL. It is much cheaper than a
// list.
struct tenant *tenancy_successor(Tenancy *tenancy, const struct tenant *former);
bool tenant_exists(const struct tenant *tenant);
void tenant_free(struct tenant *tenant);
