#include "kernel/internal.h"

#include "kernel/features.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define STACK_RING_BYTES (8 << 20)
#define SITES_SIZE (MAX_SITES * sizeof(struct site))

static int log_libbpf(enum libbpf_print_level level, const char *format, va_list arguments)
{
    return level == LIBBPF_WARN && g_getenv("HEAPSNOOP_DEBUG") ? vfprintf(stderr, format, arguments)
                                                               : 0;
}

static void *view_array(const struct bpf_map *map, size_t size)
{
    void *view = mmap(nullptr, size, PROT_READ, MAP_SHARED, bpf_map__fd(map), 0);
    return view == MAP_FAILED ? nullptr : view;
}

static bool load(Kernel *kernel, const struct settings *settings, bool multi, GError **error)
{
    struct heapsnoop_bpf *bpf = kernel->bpf = heapsnoop_bpf__open();
    if (!bpf)
        return fail(error, "cannot open the BPF programs: %s", g_strerror(errno));

    memcpy((void *)&bpf->rodata->settings, settings, sizeof(*settings));
    bpf_map__set_max_entries(bpf->maps.count_writers, settings->cpus);
    bpf_map__set_max_entries(bpf->maps.running, settings->cpus);
    bpf_map__set_max_entries(bpf->maps.collector_ring, STACK_RING_BYTES);
    if (settings->follows_blocks) {
        bpf_map__set_max_entries(bpf->maps.blocks, settings->most_blocks);
        bpf_map__set_max_entries(bpf->maps.holders, MIN(settings->most_blocks / 4, MAX_HOLDERS));
    }
    if (settings->follows_returns)
        bpf_map__set_max_entries(bpf->maps.mapping_ring, MAPPING_RING_BYTES);
    bpf_program__set_autoload(bpf->progs.on_switch, settings->budget_ppm);
    bpf_program__set_autoload(bpf->progs.on_fault, settings->may_count_touches);
    bpf_program__set_autoload(bpf->progs.on_pages, settings->may_count_touches);
    if (multi)
        bpf_program__set_expected_attach_type(bpf->progs.on_allocation, UPROBE_MULTI);
    int status = heapsnoop_bpf__load(bpf);
    if (status)
        return fail(error,
                    "the kernel refused the BPF programs: %s; `heapsnoop doctor` checks what "
                    "they need, and HEAPSNOOP_DEBUG=1 shows the kernel's log",
                    g_strerror(-status));

    kernel->writers_size = settings->cpus * sizeof(struct count_writers);
    kernel->writers = view_array(bpf->maps.count_writers, kernel->writers_size);
    kernel->sites = view_array(bpf->maps.sites, SITES_SIZE);
    return (kernel->writers && kernel->sites) ||
           fail(error, "cannot map a BPF array: %s", g_strerror(errno));
}

#define ATTACH(bpf, name) (((bpf)->links.name = bpf_program__attach((bpf)->progs.name)) != nullptr)

static bool attach(Kernel *kernel, const struct settings *settings, GError **error)
{
    struct heapsnoop_bpf *bpf = kernel->bpf;

    if (!ATTACH(bpf, on_exit) || !ATTACH(bpf, on_exec) || !ATTACH(bpf, on_fork) ||
        (settings->budget_ppm && !ATTACH(bpf, on_switch)))
        return fail(error, "cannot attach to the scheduler's tracepoints: %s", g_strerror(errno));
    return true;
}

static void detach_faults(Kernel *kernel)
{
    for (size_t i = 0; i < G_N_ELEMENTS(kernel->faults); i++)
        bpf_link__destroy(g_steal_pointer(&kernel->faults[i]));
}

bool kernel_watch_faults(Kernel *kernel, bool watches, GError **error)
{
    static const char *const points[] = {"page_fault_user", "page_fault_kernel"};
    struct heapsnoop_bpf *bpf = kernel->bpf;
    bool attached = true;

    if (watches == (bpf->links.on_pages != nullptr))
        return true;
    detach_faults(kernel);
    bpf_link__destroy(g_steal_pointer(&bpf->links.on_pages));
    if (!watches)
        return true;
    for (size_t i = 0; attached && i < G_N_ELEMENTS(points); i++) {
        kernel->faults[i] = bpf_program__attach_raw_tracepoint(bpf->progs.on_fault, points[i]);
        attached = kernel->faults[i];
    }
    return (attached && ATTACH(bpf, on_pages)) ||
           fail(error, "cannot attach to the page fault tracepoints: %s", g_strerror(errno));
}

Kernel *kernel_open(struct settings settings, GError **error)
{
    Kernel *kernel = g_new0(Kernel, 1);
    bool multi = features_have_multi_links();

    libbpf_set_print(log_libbpf);
    settings.seed = (uint64_t)g_random_int() << 32 | g_random_int();
    settings.own_pid = getpid();
    settings.cpus = libbpf_num_possible_cpus();
    bool ready = load(kernel, &settings, multi, error) &&
                 ((kernel_enrol(kernel, getpid(), &kernel->self) &&
                   kernel_steer(kernel, &kernel->self, COMMAND_SET_MODE, MODE_OFF, nullptr)) ||
                  fail(error, "the kernel's task iterator does not work: %s", g_strerror(errno))) &&
                 attach(kernel, &settings, error);
    if (!ready) {
        kernel_free(kernel);
        return nullptr;
    }
    kernel->uprobes = uprobes_open(bpf_program__fd(kernel->bpf->progs.on_allocation), multi);
    return kernel;
}

void kernel_free(Kernel *kernel)
{
    if (!kernel)
        return;
    if (kernel->writers)
        munmap((void *)kernel->writers, kernel->writers_size);
    if (kernel->sites)
        munmap((void *)kernel->sites, SITES_SIZE);
    detach_faults(kernel);
    heapsnoop_bpf__destroy(kernel->bpf);
    uprobes_free(kernel->uprobes);
    g_free(kernel->keys);
    g_free(kernel->counts);
    g_free(kernel);
}

const struct settings *kernel_settings(const Kernel *kernel)
{
    return (const struct settings *)&kernel->bpf->rodata->settings;
}

Uprobes *kernel_uprobes(const Kernel *kernel)
{
    return kernel->uprobes;
}

const struct process_identity *kernel_self(const Kernel *kernel)
{
    return &kernel->self;
}

static int ring_fd(const Kernel *kernel, enum ring ring)
{
    const struct bpf_map *maps[] = {
        [RING_PROCESSES] = kernel->bpf->maps.process_ring,
        [RING_ALERTS] = kernel->bpf->maps.alert_ring,
        [RING_STACKS] = kernel->bpf->maps.collector_ring,
        [RING_CODES] = kernel->bpf->maps.code_ring,
        [RING_MAPPINGS] = kernel->bpf->maps.mapping_ring,
    };
    return bpf_map__fd(maps[ring]);
}

struct ring_buffer *kernel_ring(Kernel *kernel, enum ring ring, ring_buffer_sample_fn handle,
                                void *context)
{
    struct ring_buffer *buffer = ring_buffer__new(ring_fd(kernel, ring), handle, context, nullptr);
    if (!buffer)
        g_error("cannot map a BPF ring: %s", g_strerror(errno));
    return buffer;
}

void kernel_add_ring(Kernel *kernel, struct ring_buffer *buffer, enum ring ring,
                     ring_buffer_sample_fn handle, void *context)
{
    if (ring_buffer__add(buffer, ring_fd(kernel, ring), handle, context))
        g_error("cannot map a BPF ring: %s", g_strerror(errno));
}

bool kernel_has_met_returns(const Kernel *kernel)
{
    return kernel->bpf->bss->has_met_returns;
}

void kernel_set_trap_costs(Kernel *kernel, struct trap_costs costs)
{
    kernel->bpf->bss->trap_costs = costs;
}

struct trap_costs kernel_trap_costs(const Kernel *kernel)
{
    return kernel->bpf->bss->trap_costs;
}

uint64_t kernel_losses(const Kernel *kernel, enum loss loss)
{
    return kernel->bpf->bss->host_losses[loss];
}
