#include "kernel/memcg.h"

#include "base/scope.h"
#include "kernel/features.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <memcg.skel.h>

struct memcg {
    struct memcg_bpf *bpf;
    struct ring_buffer *rings;
    GArray *kills, *programs; // during memcg_take()
};

static int append(void *array, void *data, size_t)
{
    g_array_append_vals(*(GArray **)array, data, 1);
    return 0;
}

static bool start(Memcg *memcg, uint32_t pid_namespace)
{
    struct memcg_bpf *bpf = memcg->bpf = memcg_bpf__open();

    if (!bpf)
        return false;
    bpf->rodata->pid_namespace = pid_namespace;
    if (memcg_bpf__load(bpf) || memcg_bpf__attach(bpf))
        return false;
    memcg->rings =
        ring_buffer__new(bpf_map__fd(bpf->maps.kill_ring), append, &memcg->kills, nullptr);
    return memcg->rings && !ring_buffer__add(memcg->rings, bpf_map__fd(bpf->maps.exec_ring), append,
                                             &memcg->programs);
}

Memcg *memcg_open(uint32_t pid_namespace, GError **error)
{
    if (!g_getenv("HEAPSNOOP_DEBUG"))
        libbpf_set_print(nullptr);
    if (!features_require(error))
        return nullptr;

    Memcg *memcg = g_new0(Memcg, 1);
    if (start(memcg, pid_namespace))
        return memcg;
    (void)fail(error,
               "the kernel refused the BPF programs that see OOM kills: %s; HEAPSNOOP_DEBUG=1 "
               "shows its log",
               g_strerror(errno));
    memcg_free(memcg);
    return nullptr;
}

void memcg_free(Memcg *memcg)
{
    if (!memcg)
        return;
    ring_buffer__free(memcg->rings);
    memcg_bpf__destroy(memcg->bpf);
    g_free(memcg);
}

bool memcg_watch(Memcg *memcg, uint64_t cgroup)
{
    return !bpf_map_update_elem(bpf_map__fd(memcg->bpf->maps.watched), &cgroup, &(uint8_t){1}, 0);
}

void memcg_forget(Memcg *memcg, uint64_t cgroup)
{
    bpf_map_delete_elem(bpf_map__fd(memcg->bpf->maps.watched), &cgroup);
}

int memcg_fd(const Memcg *memcg)
{
    return bpf_map__fd(memcg->bpf->maps.kill_ring);
}

void memcg_take(Memcg *memcg, GArray *kills, GArray *programs)
{
    memcg->kills = kills;
    memcg->programs = programs;
    ring_buffer__consume(memcg->rings);
}

static bool ask(Memcg *memcg, const struct bpf_program *program, int fd)
{
    LIBBPF_OPTS(bpf_test_run_opts, options);

    memcg->bpf->bss->asked_fd = fd;
    return fd >= 0 && !bpf_prog_test_run_opts(bpf_program__fd(program), &options);
}

bool memcg_read(Memcg *memcg, const char *directory, struct charge *charge)
{
    auto_fd fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (!ask(memcg, memcg->bpf->progs.read_asked, fd))
        return false;
    *charge = memcg->bpf->bss->answer;
    return true;
}

struct page_sample memcg_sample_pages(Memcg *memcg, int handle, uint64_t pages)
{
    memcg->bpf->bss->asked_pages = pages;
    return ask(memcg, memcg->bpf->progs.sample_asked, handle) ? memcg->bpf->bss->sample
                                                              : (struct page_sample){};
}
