#include "kernel/uprobes.h"

#include "base/scope.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

// Multi links share their grace periods. Perf events close one at a time whatever we do.
#define MULTI_CLOSERS 128

struct link {
    GArray *descriptors;
};

struct uprobes {
    int program;
    bool multi;
    uint32_t pmu;
    GThreadPool *closers;
    GMutex mutex;
    GCond closed;
    GHashTable *open; // descriptors that are waiting to be closed
    unsigned closing;
};

int uprobe_multi_create(int program, const char *path, const uint64_t *offsets,
                        const uint64_t *cookies, unsigned count, int pid)
{
    struct {
        uint32_t program, target, attach_type, flags;
        const void *path, *offsets, *reference_counters, *cookies;
        uint32_t count, uprobe_flags, pid, padding;
    } request = {program, 0, UPROBE_MULTI, 0, path, offsets, NULL, cookies, count, 0, pid, 0};

    int link = (int)syscall(SYS_bpf, BPF_LINK_CREATE, &request, sizeof(request));
    return link < 0 ? -errno : link;
}

static int perf_link_create(const Uprobes *uprobes, const char *path, uint64_t offset,
                            uint64_t cookie, int pid)
{
    struct perf_event_attr attributes = {
        .size = sizeof(attributes),
        .type = uprobes->pmu,
        .uprobe_path = (uintptr_t)path,
        .probe_offset = offset,
    };
    auto_fd event = (int)syscall(SYS_perf_event_open, &attributes, pid ? pid : -1, pid ? -1 : 0, -1,
                                 PERF_FLAG_FD_CLOEXEC);
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = cookie);
    return event < 0 ? -errno : bpf_link_create(uprobes->program, event, BPF_PERF_EVENT, &options);
}

static bool take_open(Uprobes *uprobes, void *descriptor)
{
    LOCK(&uprobes->mutex);
    return g_hash_table_remove(uprobes->open, descriptor);
}

static void close_descriptor(void *descriptor, void *data)
{
    Uprobes *uprobes = data;
    if (take_open(uprobes, descriptor))
        close(GPOINTER_TO_INT(descriptor));

    LOCK(&uprobes->mutex);
    uprobes->closing--;
    g_cond_broadcast(&uprobes->closed);
}

Uprobes *uprobes_open(int program, bool multi)
{
    Uprobes *uprobes = g_new0(Uprobes, 1);
    g_autofree char *pmu = NULL;

    uprobes->program = program;
    uprobes->multi = multi;
    if (g_file_get_contents(UPROBE_PMU_TYPE, &pmu, NULL, NULL))
        uprobes->pmu = strtoul(pmu, NULL, 10);
    uprobes->open = g_hash_table_new(NULL, NULL);
    uprobes->closers =
        g_thread_pool_new(close_descriptor, uprobes, multi ? MULTI_CLOSERS : 1, false, NULL);
    return uprobes;
}

// The child keeps only the links, and closes them by ending once we have let go of them.
static void hand_over(Uprobes *uprobes)
{
    LOCK(&uprobes->mutex);
    int gate[2];
    if (!g_hash_table_size(uprobes->open) || pipe(gate))
        return;

    int highest = gate[0];
    table_each(void, descriptor, uprobes->open)
        highest = MAX(highest, GPOINTER_TO_INT(descriptor));
    if (fork() == 0) {
        prctl(PR_SET_NAME, "heapsnoop-close");
        close_range(highest + 1, ~0U, 0);
        for (int fd = 0; fd < highest; fd++)
            if (fd != gate[0] && !g_hash_table_contains(uprobes->open, GINT_TO_POINTER(fd)))
                close(fd);
        _exit(read(gate[0], &highest, 1) != 0);
    }
    table_each(void, descriptor, uprobes->open)
        close(GPOINTER_TO_INT(descriptor));
    g_hash_table_remove_all(uprobes->open);
    close(gate[0]);
    close(gate[1]);
}

void uprobes_free(Uprobes *uprobes)
{
    if (!uprobes)
        return;
    if (!uprobes->multi)
        hand_over(uprobes);
    g_thread_pool_free(uprobes->closers, false, true);
    g_hash_table_unref(uprobes->open);
    g_free(uprobes);
}

Link *uprobes_attach(Uprobes *uprobes, const struct uprobe_request *request, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", request->file);
    Link *link = g_new0(Link, 1);

    link->descriptors = g_array_new(false, false, sizeof(int));
    for (unsigned i = 0; i < (uprobes->multi ? 1 : request->count); i++) {
        int descriptor = uprobes->multi
                             ? uprobe_multi_create(uprobes->program, path, request->offsets,
                                                   request->cookies, request->count, request->pid)
                             : perf_link_create(uprobes, path, request->offsets[i],
                                                request->cookies[i], request->pid);
        if (descriptor < 0) {
            uprobes_detach(uprobes, link);
            return (void)fail(error, "%s", g_strerror(-descriptor)), NULL;
        }
        g_array_append_val(link->descriptors, descriptor);
    }
    return link;
}

void uprobes_detach(Uprobes *uprobes, Link *link)
{
    if (!link)
        return;
    LOCK(&uprobes->mutex);
    array_each(int, descriptor, link->descriptors) {
        g_hash_table_add(uprobes->open, GINT_TO_POINTER(*descriptor));
        uprobes->closing++;
        g_thread_pool_push(uprobes->closers, GINT_TO_POINTER(*descriptor), NULL);
    }
    g_array_unref(link->descriptors);
    g_free(link);
}

void uprobes_wait(Uprobes *uprobes)
{
    LOCK(&uprobes->mutex);
    while (uprobes->closing)
        g_cond_wait(&uprobes->closed, &uprobes->mutex);
}
