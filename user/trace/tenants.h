// The cgroups that are accounted as one: containers, services, and others that have a limit.
#pragma once

#include "trace/target.h"

struct tenant {
    char *directory;
    char *cgroup;               // printable
    uint64_t inode;             // tells it from another at the same path
    struct container container; // all null if it is none
    bool is_inner;              // it only has a limit of its own, within one that the target means
};

typedef struct tenancy Tenancy;

// Borrows the target.
Tenancy *tenancy_open(const struct target *target, GError **error);
void tenancy_free(Tenancy *tenancy);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tenancy, tenancy_free)

// Those that the target means now, as struct tenant. A named target that means none is an error.
GPtrArray *tenancy_list(Tenancy *tenancy, GError **error);
// Adds the cgroups within them that have limits of their own, and so kills of their own.
void tenancy_add_inner(const Tenancy *tenancy, GPtrArray *tenants);
// The cgroup that has taken the place of one that has gone, or null. It is much cheaper than a
// list.
struct tenant *tenancy_successor(Tenancy *tenancy, const struct tenant *former);
bool tenant_exists(const struct tenant *tenant);
void tenant_free(struct tenant *tenant);
