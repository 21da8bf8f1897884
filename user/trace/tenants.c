#include "trace/tenants.h"

#include "base/scope.h"
#include "base/text.h"
#include "proc/cgroup_tree.h"
#include "proc/charge.h"

#include <string.h>
#include <sys/stat.h>

struct tenancy {
    const struct target *target;
    struct cgroups *cgroups;
    struct containers *containers;
};

Tenancy *tenancy_open(const struct target *target, GError **error)
{
    g_autoptr(Tenancy) tenancy = g_new(Tenancy, 1);

    *tenancy = (Tenancy){target, cgroups_open(""), containers_open("")};
    if (cgroups_memory_top(tenancy->cgroups))
        return g_steal_pointer(&tenancy);
    (void)fail(error, "no cgroup file system with the memory controller is mounted; in a "
                      "container, mount the host's /sys/fs/cgroup");
    return nullptr;
}

void tenancy_free(Tenancy *tenancy)
{
    if (!tenancy)
        return;
    containers_free(tenancy->containers);
    cgroups_free(tenancy->cgroups);
    g_free(tenancy);
}

static struct tenant *tenant_new(const char *directory, const char *cgroup,
                                 struct container container)
{
    struct stat status;

    if (stat(directory, &status))
        return nullptr;
    text_hold(container.id);
    text_hold(container.name);
    struct tenant tenant = {g_strdup(directory), text_printable(cgroup), status.st_ino, container,
                            false};
    return g_memdup2(&tenant, sizeof(tenant));
}

bool tenant_exists(const struct tenant *tenant)
{
    struct stat status;
    return !stat(tenant->directory, &status) && status.st_ino == tenant->inode;
}

void tenant_free(struct tenant *tenant)
{
    if (!tenant)
        return;
    g_free(tenant->directory);
    g_free(tenant->cgroup);
    text_release(tenant->container.id);
    text_release(tenant->container.name);
    g_free(tenant);
}

static struct container container_at(const Tenancy *tenancy, const char *directory)
{
    g_autofree char *cgroup = cgroup_at(tenancy->cgroups, directory);
    return container_of(tenancy->containers, cgroup);
}

// Whether it is a container's or a service's own cgroup, and not one within.
static bool is_named(const Tenancy *tenancy, const char *directory)
{
    g_autofree char *parent = g_path_get_dirname(directory);
    const char *id = container_at(tenancy, directory).id;
    return id && id != container_at(tenancy, parent).id;
}

static void add(const Tenancy *tenancy, GPtrArray *tenants, const char *directory)
{
    g_autofree char *cgroup = cgroup_at(tenancy->cgroups, directory);
    struct container container =
        is_named(tenancy, directory) ? container_at(tenancy, directory) : (struct container){};
    struct tenant *tenant = tenant_new(directory, cgroup ?: directory, container);

    if (tenant)
        g_ptr_array_add(tenants, tenant);
}

// It is where processes run, and not a mere branch such as a slice or a pod.
static bool is_inhabitable(const char *directory)
{
    g_autoptr(GArray) pids = g_array_new(false, false, sizeof(int));
    struct stat status;

    if (!stat(directory, &status) && status.st_nlink == 2)
        return true;
    cgroup_own_members(directory, pids);
    return pids->len;
}

static void add_all(const Tenancy *tenancy, GPtrArray *tenants)
{
    g_autoptr(GPtrArray) tree = cgroup_tree(cgroups_memory_top(tenancy->cgroups));
    g_autoptr(GHashTable) limited = g_hash_table_new(g_str_hash, g_str_equal);

    pointers_each(char, directory, tree) {
        g_autofree char *parent = g_path_get_dirname(directory);
        bool has_own_limit = charge_limit(directory);
        bool has_limit = has_own_limit || g_hash_table_contains(limited, parent);
        bool is_inner = container_at(tenancy, directory).id;
        if (has_limit)
            g_hash_table_add(limited, directory);
        if (charge_is_counted(directory) &&
            (is_named(tenancy, directory) ||
             ((is_inner ? has_own_limit : has_limit) && is_inhabitable(directory))))
            add(tenancy, tenants, directory);
    }
}

static void add_matches(const Tenancy *tenancy, GPtrArray *tenants)
{
    g_autoptr(GPtrArray) tree = cgroup_tree(cgroups_memory_top(tenancy->cgroups));

    pointers_each(char, directory, tree) {
        struct container container = container_at(tenancy, directory);
        if (container_matches(&container, tenancy->target->container) &&
            is_named(tenancy, directory) && charge_is_counted(directory))
            add(tenancy, tenants, directory);
    }
}

// The nearest that has counters. Within a container, it must have a limit or be the container's.
static char *directory_of(const Tenancy *tenancy, int pid)
{
    const char *top = cgroups_memory_top(tenancy->cgroups);
    g_autofree char *directory = cgroup_memory_directory(tenancy->cgroups, pid);

    for (; directory && strlen(directory) >= strlen(top); *strrchr(directory, '/') = '\0')
        if (charge_is_counted(directory) &&
            (charge_limit(directory) || is_named(tenancy, directory) ||
             !container_at(tenancy, directory).id))
            return g_steal_pointer(&directory);
    return nullptr;
}

static bool add_by_processes(const Tenancy *tenancy, GPtrArray *tenants, GError **error)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
    g_autoptr(Selector) selector =
        selector_new(tenancy->target, tenancy->cgroups, tenancy->containers, error);
    if (!selector)
        return false;

    g_autoptr(GArray) pids = selector_list(selector);
    array_each(int, pid, pids) {
        char *directory = directory_of(tenancy, *pid);
        if (directory && g_hash_table_add(seen, directory))
            add(tenancy, tenants, directory);
    }
    return tenants->len ||
           fail(error, pids->len ? "the target is in no cgroup that counts memory; `heapsnoop "
                                   "objects` and `heapsnoop leaks` need none"
                                 : "no process matches the target; `heapsnoop triage` with no "
                                   "target lists the containers and services");
}

GPtrArray *tenancy_list(Tenancy *tenancy, GError **error)
{
    const struct target *target = tenancy->target;
    g_autoptr(GPtrArray) tenants = g_ptr_array_new_with_free_func((GDestroyNotify)tenant_free);

    if (target_is_everything(target)) {
        add_all(tenancy, tenants);
        return g_steal_pointer(&tenants);
    }
    if (target->container && !target->cgroup && !target->comm)
        add_matches(tenancy, tenants);
    if (target->cgroup && !target->container && !target->comm) {
        g_autofree char *directory = cgroup_find(tenancy->cgroups, target->cgroup, error);
        if (!directory)
            return nullptr;
        if (charge_is_counted(directory))
            add(tenancy, tenants, directory);
    }
    return tenants->len || add_by_processes(tenancy, tenants, error) ? g_steal_pointer(&tenants)
                                                                     : nullptr;
}

void tenancy_add_inner(const Tenancy *tenancy, GPtrArray *tenants)
{
    unsigned outer = tenants->len;

    for (unsigned i = 0; i < outer && !target_is_everything(tenancy->target); i++) {
        g_autoptr(GPtrArray) tree = cgroup_tree(((struct tenant *)tenants->pdata[i])->directory);
        for (unsigned below = 1; below < tree->len; below++)
            if (charge_limit(tree->pdata[below]))
                add(tenancy, tenants, tree->pdata[below]);
    }
    for (unsigned i = outer; i < tenants->len; i++)
        ((struct tenant *)tenants->pdata[i])->is_inner = true;
}

// Docker and systemd use the same path again, and Kubernetes a new one in the same pod.
struct tenant *tenancy_successor(Tenancy *tenancy, const struct tenant *former)
{
    struct tenant *same = tenant_new(former->directory, former->cgroup, former->container);

    if (same || !tenancy->target->container || !former->container.name)
        return same;
    g_autofree char *parent = g_path_get_dirname(former->directory);
    g_autoptr(GPtrArray) siblings = cgroup_children(parent);
    pointers_each(char, directory, siblings) {
        g_autofree char *cgroup = cgroup_at(tenancy->cgroups, directory);
        struct container container = container_of(tenancy->containers, cgroup);
        if (container.name == former->container.name)
            return tenant_new(directory, cgroup, container);
    }
    return nullptr;
}
