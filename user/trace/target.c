#include "trace/target.h"

#include "base/clock.h"
#include "base/scope.h"
#include "include/process.h"
#include "proc/cgroup_tree.h"
#include "proc/process.h"

#include <string.h>

// A burst of forks elsewhere on the host must not have us read the members for each one.
#define MEMBERS_LIFE (10 * MILLISECOND)

struct selector {
    const struct target *target;
    const struct cgroups *cgroups;
    struct containers *containers;
    char *directory;
    GArray *members;
    int64_t members_time;
};

bool target_is_open(const struct target *target)
{
    return target->comm || target->cgroup || target->container;
}

bool target_is_everything(const struct target *target)
{
    return !target_is_open(target) && !target->pids && !target->command;
}

static bool check_pids(const GArray *pids, GError **error)
{
    array_each(int, pid, pids) {
        struct proc_stat stat;
        if (!proc_stat_of(*pid, &stat))
            return fail(error, "no such process: %d; check the pid with ps, in this PID namespace",
                        *pid);
        if (stat.is_kernel_thread)
            return fail(error, "%d is a kernel thread, which has no heap; name a user process",
                        *pid);
        if (stat.is_zombie)
            return fail(error,
                        "process %d has exited, or its main thread has, and the kernel cannot "
                        "probe it; name a running one",
                        *pid);
        if (proc_process_of(*pid) == getpid())
            return fail(error, "%d is heapsnoop itself; name another process", *pid);
    }
    return true;
}

int64_t selector_next_look(const Selector *selector)
{
    return selector->target->cgroup ? selector->members_time + MEMBERS_LIFE : 0;
}

static bool is_member(Selector *selector, int pid)
{
    if (clock_now() >= selector_next_look(selector)) {
        g_array_set_size(selector->members, 0);
        cgroup_members(selector->directory, selector->members);
        selector->members_time = clock_now();
    }
    array_each(int, member, selector->members)
        if (*member == pid)
            return true;
    return false;
}

static bool is_in_container(Selector *selector, int pid)
{
    g_autofree char *cgroup = cgroup_of(selector->cgroups, pid);
    if (!cgroup)
        return false;
    struct container container = container_of(selector->containers, cgroup);
    return container.id && container_matches(&container, selector->target->container);
}

Selector *selector_new(const struct target *target, const struct cgroups *cgroups,
                       struct containers *containers, GError **error)
{
    g_autoptr(Selector) selector = g_new0(Selector, 1);

    *selector =
        (Selector){target, cgroups, containers, .members = g_array_new(false, false, sizeof(int))};
    if (target->pids && !check_pids(target->pids, error))
        return nullptr;
    if (target->cgroup && !(selector->directory = cgroup_find(cgroups, target->cgroup, error)))
        return nullptr;
    if (!target->container || target->may_be_absent)
        return g_steal_pointer(&selector);

    g_autoptr(GArray) pids = proc_list();
    array_each(int, pid, pids)
        if (is_in_container(selector, *pid))
            return g_steal_pointer(&selector);
    (void)fail(error, "no running container or service is called '%s'; %s", target->container,
               geteuid() ? "only root can read the names of containers, so use sudo, or give the id"
                         : "`heapsnoop top --group container` lists them");
    return nullptr;
}

void selector_free(Selector *selector)
{
    if (!selector)
        return;
    g_array_unref(selector->members);
    g_free(selector->directory);
    g_free(selector);
}

bool selector_matches(Selector *selector, int pid)
{
    const struct target *target = selector->target;
    struct proc_stat stat;

    if (target->cgroup && !is_member(selector, pid))
        return false;
    // The kernel keeps only the start of a long name.
    if (target->comm &&
        (!proc_stat_of(pid, &stat) || strncmp(stat.comm, target->comm, COMM_LENGTH - 1) != 0))
        return false;
    return !target->container || is_in_container(selector, pid);
}

GArray *selector_list(Selector *selector)
{
    const struct target *target = selector->target;
    GArray *pids = g_array_new(false, false, sizeof(int));

    if (target->pids) {
        array_each(int, pid, target->pids) {
            int process = proc_process_of(*pid);
            g_array_append_val(pids, (int){process ? process : *pid});
        }
    } else if (!target->command) {
        g_autoptr(GArray) all = proc_list();
        array_each(int, pid, all)
            if (selector_matches(selector, *pid))
                g_array_append_val(pids, *pid);
    }
    return pids;
}

GArray *selector_list_families(Selector *selector)
{
    g_autoptr(GArray) matches = selector_list(selector);
    g_autoptr(GHashTable) chosen = g_hash_table_new(nullptr, nullptr);
    g_autoptr(GArray) all = proc_list();
    GArray *pids = g_array_new(false, false, sizeof(int));
    struct proc_stat stat;

    array_each(int, pid, matches)
        if (*pid != getpid() && proc_stat_of(*pid, &stat) && !stat.is_kernel_thread &&
            !stat.is_zombie && g_hash_table_add(chosen, GINT_TO_POINTER(*pid)))
            g_array_append_val(pids, *pid);
    for (unsigned before = 0; before < pids->len;) {
        before = pids->len;
        array_each(int, pid, all)
            if (*pid != getpid() && proc_stat_of(*pid, &stat) && !stat.is_zombie &&
                g_hash_table_contains(chosen, GINT_TO_POINTER(stat.parent)) &&
                g_hash_table_add(chosen, GINT_TO_POINTER(*pid)))
                g_array_append_val(pids, *pid);
    }
    return pids;
}
