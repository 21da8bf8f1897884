#include "trace/inspect.h"

#include "base/nofile.h"
#include "base/scope.h"
#include "base/text.h"
#include "kernel/features.h"
#include "patch/breakpoints.h"
#include "proc/process.h"
#include "trace/files.h"

// The kernel may finish closing perf events after close() has returned, at 0.1 s each.
#define SWEEP_POLL_US 100000
#define SWEEP_POLLS_WITHOUT_PROGRESS 15

static void clear_file(void *data)
{
    g_array_unref(((struct inspected_file *)data)->sites);
}

static void clear_process(void *data)
{
    g_array_unref(((struct inspected_process *)data)->files);
}

// Returns how many have a breakpoint.
static unsigned list_sites(const struct known_file *file, const struct code_mapping *mapping,
                           const Breakpoints *memory, GArray *sites)
{
    unsigned breakpoints = 0;

    g_array_set_size(sites, 0);
    array_each(struct planned_site, planned, file->plan->sites) {
        uint64_t address = mapping->start - mapping->offset + planned->site.place.at;
        struct inspected_site site = {text_name(planned->function), layer_name(planned->site.layer),
                                      planned->site.place.at, planned->site.flags & SITE_STEPPED,
                                      breakpoints_inspect(memory, address, planned->first_byte) ==
                                          SITE_ARMED};
        g_array_append_val(sites, site);
        breakpoints += site.has_breakpoint;
    }
    return breakpoints;
}

// When any link on a site closes, the kernel clears it from each process that no other link wants.
static void sweep_sites(Kernel *kernel, const struct known_file *file)
{
    struct uprobe_request request = {file->fd, file->offsets, file->cookies, file->plan->sites->len,
                                     .pid = getpid()};
    Uprobes *uprobes = kernel_uprobes(kernel);

    uprobes_detach(uprobes, uprobes_attach(uprobes, &request, nullptr));
    uprobes_wait(uprobes);
}

static bool wait_until_clear(const struct known_file *file, const struct code_mapping *mapping,
                             const Breakpoints *memory, GArray *sites)
{
    unsigned left = list_sites(file, mapping, memory, sites);

    for (int polls = 0; left && polls < SWEEP_POLLS_WITHOUT_PROGRESS; polls++) {
        g_usleep(SWEEP_POLL_US);
        unsigned now = list_sites(file, mapping, memory, sites);
        polls = now < left ? 0 : polls;
        left = now;
    }
    return !left;
}

// `swept` holds the files that have been swept, or is null for no repair.
static GArray *inspect_files(Kernel *kernel, Files *files, int pid, GHashTable *swept)
{
    GArray *inspected = g_array_new(false, false, sizeof(struct inspected_file));
    g_autoptr(GArray) mappings = kernel_list_code(kernel, pid);
    g_autoptr(GHashTable) seen = g_hash_table_new(nullptr, nullptr);
    Breakpoints *memory = breakpoints_open(pid);

    g_array_set_clear_func(inspected, clear_file);
    array_each(struct code_mapping, mapping, mappings) {
        const struct known_file *file = files_acquire(files, pid, mapping, false);
        if (!file || !file->plan || !(file->plan->sites->len || file->plan->gap) ||
            !g_hash_table_add(seen, (void *)file))
            continue;
        struct inspected_file found = {text_name(file->path), file->plan->gap,
                                       g_array_new(false, false, sizeof(struct inspected_site)),
                                       false};
        if (list_sites(file, mapping, memory, found.sites) && swept &&
            g_hash_table_add(swept, (void *)file) && files_is_unchanged(files, file)) {
            sweep_sites(kernel, file);
            found.repaired = wait_until_clear(file, mapping, memory, found.sites);
        }
        g_array_append_val(inspected, found);
    }
    breakpoints_free(memory);
    return inspected;
}

static GArray *inspect_processes(const GArray *pids, bool repair, GError **error)
{
    struct settings settings = {};
    Kernel *kernel =
        proc_own_namespace(&settings.pid_namespace, error) ? kernel_open(settings, error) : nullptr;
    if (!kernel)
        return nullptr;

    GArray *processes = g_array_new(false, false, sizeof(struct inspected_process));
    g_autoptr(GHashTable) swept = repair ? g_hash_table_new(nullptr, nullptr) : nullptr;
    NativeNames *native = native_names_new(nullptr);
    Files *files = files_new(kernel, native);
    g_array_set_clear_func(processes, clear_process);
    array_each(int, pid, pids) {
        struct proc_stat stat;
        if (!proc_stat_of(*pid, &stat))
            continue;
        struct inspected_process process = {*pid, text_name(stat.comm),
                                            inspect_files(kernel, files, *pid, swept)};
        g_array_append_val(processes, process);
    }
    if (!nofile_suffices(error))
        g_clear_pointer(&processes, g_array_unref);
    files_free(files);
    native_names_free(native);
    kernel_free(kernel);
    return processes;
}

GArray *inspect_target(const struct target *target, bool repair, GError **error)
{
    struct cgroups *cgroups = cgroups_open("");
    struct containers *containers = containers_open("");
    Selector *selector = selector_new(target, cgroups, containers, error);
    g_autoptr(GArray) pids = selector ? selector_list_families(selector) : nullptr;

    selector_free(selector);
    containers_free(containers);
    cgroups_free(cgroups);
    if (pids && !pids->len && !target_is_everything(target)) {
        (void)fail(error, "no process matches the target; `heapsnoop top` lists them");
        return nullptr;
    }
    return pids ? inspect_processes(pids, repair, error) : nullptr;
}
