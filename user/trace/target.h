// Which processes a run is about, apart from their children.
#pragma once

#include "proc/cgroup.h"
#include "proc/container.h"

// As the user gave it. With nothing set, it is every process.
struct target {
    GArray *pids; // int
    const char *comm;
    const char *cgroup;
    const char *container;
    bool may_be_absent; // the container, which is then waited for
    char **command;
    const char *user; // to run the command as
};

// Whether processes can come to match it later.
bool target_is_open(const struct target *target);
bool target_is_everything(const struct target *target);

typedef struct selector Selector;

// Fails if a pid, cgroup or container does not exist. Borrows its arguments.
Selector *selector_new(const struct target *target, const struct cgroups *cgroups,
                       struct containers *containers, GError **error);
void selector_free(Selector *selector);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Selector, selector_free)

// The pids that match now, as ints.
GArray *selector_list(Selector *selector);
// The same with their descendants, and without zombies, kernel threads or heapsnoop.
GArray *selector_list_families(Selector *selector);
// For an open target. Until selector_next_look(), it may not know of a cgroup's newest members.
bool selector_matches(Selector *selector, int pid);
int64_t selector_next_look(const Selector *selector);
