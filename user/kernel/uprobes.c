#include "kernel/uprobes.h"

#include "base/scope.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <link.h>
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

int uprobe_multi_create(int program, const char *path, const struct uprobe_request *request)
{
    struct {
        uint32_t program, target, attach_type, flags;
        const void *path, *offsets, *semaphores, *cookies;
        uint32_t count, on_return, pid, padding;
    } attributes = {program,
                    0,
                    UPROBE_MULTI,
                    0,
                    path,
                    request->offsets,
                    request->semaphores,
                    request->cookies,
                    request->count,
                    request->on_return,
                    request->pid,
                    0};

    int link = (int)syscall(SYS_bpf, BPF_LINK_CREATE, &attributes, sizeof(attributes));
    return link < 0 ? -errno : link;
}

static int perf_link_create(const Uprobes *uprobes, const char *path,
                            const struct uprobe_request *request, unsigned index)
{
    int pid = request->pid;
    struct perf_event_attr attributes = {
        .size = sizeof(attributes),
        .type = uprobes->pmu,
        .config = (request->semaphores ? request->semaphores[index] << 32 : 0) | request->on_return,
        .uprobe_path = (uintptr_t)path,
        .probe_offset = request->offsets[index],
    };
    auto_fd event = (int)syscall(SYS_perf_event_open, &attributes, pid ? pid : -1, pid ? -1 : 0, -1,
                                 PERF_FLAG_FD_CLOEXEC);
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = request->cookies[index]);
    return event < 0 ? -errno : bpf_link_create(uprobes->program, event, BPF_PERF_EVENT, &options);
}

// heapsnoop itself is the first that is listed.
static int turn_into_offset(struct dl_phdr_info *object, size_t, void *data)
{
    uint64_t *place = data, address = *place - object->dlpi_addr;

    for (const Elf64_Phdr *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++)
        if (part->p_type == PT_LOAD && address - part->p_vaddr < part->p_filesz)
            *place = address - part->p_vaddr + part->p_offset;
    return 1;
}

uint64_t uprobes_own_offset(const void *function)
{
    uint64_t place = (uintptr_t)function;
    dl_iterate_phdr(turn_into_offset, &place);
    return place;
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
    g_autofree char *pmu = nullptr;

    uprobes->program = program;
    uprobes->multi = multi;
    if (g_file_get_contents(UPROBE_PMU_TYPE, &pmu, nullptr, nullptr))
        uprobes->pmu = strtoul(pmu, nullptr, 10);
    uprobes->open = g_hash_table_new(nullptr, nullptr);
    uprobes->closers =
        g_thread_pool_new(close_descriptor, uprobes, multi ? MULTI_CLOSERS : 1, false, nullptr);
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
    Link *link = g_new0(Link, 1);
    link->descriptors = g_array_new(false, false, sizeof(int));
    return uprobes_extend(uprobes, link, request, error);
}

Link *uprobes_extend(Uprobes *uprobes, Link *link, const struct uprobe_request *request,
                     GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", request->file);

    for (unsigned i = 0; i < (uprobes->multi ? MIN(request->count, 1) : request->count); i++) {
        int descriptor = uprobes->multi ? uprobe_multi_create(uprobes->program, path, request)
                                        : perf_link_create(uprobes, path, request, i);
        if (descriptor < 0) {
            uprobes_detach(uprobes, link);
            g_set_error_literal(error, HEAPSNOOP_ERROR, -descriptor, g_strerror(-descriptor));
            return nullptr;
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
        g_thread_pool_push(uprobes->closers, GINT_TO_POINTER(*descriptor), nullptr);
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
