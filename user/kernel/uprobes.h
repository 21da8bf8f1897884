// Puts a program on offsets in a file.
#pragma once

#include "base/error.h"

#include <stdint.h>

#define UPROBE_MULTI 48 // BPF_TRACE_UPROBE_MULTI, which older headers lack
#define UPROBE_PMU_TYPE "/sys/bus/event_source/devices/uprobe/type"

struct uprobe_request {
    int file;
    const uint64_t *offsets;
    const uint64_t *cookies;
    unsigned count;
    int pid;                    // 0 for every process
    const uint64_t *semaphores; // their offsets, or 0s; null for none
    bool on_return;
};

// One multi link, or a perf event for each offset.
typedef struct link Link;

// Closes links in the background: each close waits for the kernel's grace periods.
typedef struct uprobes Uprobes;

// Borrows `program`, which must have been loaded for the same kind of link.
Uprobes *uprobes_open(int program, bool multi);
// Leaves any perf events that are still open to a background process, since at 0.1 s each they can
// take a long time to close.
void uprobes_free(Uprobes *uprobes);

// The error's code is an errno.
Link *uprobes_attach(Uprobes *uprobes, const struct uprobe_request *request, GError **error);
// Adds further probes to a link. If that fails, the link is detached and the result is null.
Link *uprobes_extend(Uprobes *uprobes, Link *link, const struct uprobe_request *request,
                     GError **error);
void uprobes_detach(Uprobes *uprobes, Link *link);
// Until all that has been detached is closed.
void uprobes_wait(Uprobes *uprobes);

// The system call, for which libbpf has no wrapper before 1.3. Gives a descriptor or -errno.
int uprobe_multi_create(int program, const char *path, const struct uprobe_request *request);

// Where a function of heapsnoop's own lies in its file.
uint64_t uprobes_own_offset(const void *function);
