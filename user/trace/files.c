#include "trace/files.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"
#include "patch/implant.h"
#include "proc/descriptor.h"
#include "proc/process.h"
#include "unwind/table.h"

#include <string.h>
#include <sys/inotify.h>

#define IDLE_LIFE (20 * SECOND)

struct files {
    Kernel *kernel;
    NativeNames *native;
    GHashTable *by_inode;
    GPtrArray *all; // also those that were rewritten, and no longer answer to their inode
    uint32_t last_id;
    int changes; // inotify
};

Files *files_new(Kernel *kernel, NativeNames *native)
{
    Files *files = g_new0(Files, 1);
    files->kernel = kernel;
    files->native = native;
    files->by_inode = g_hash_table_new(g_int64_hash, g_int64_equal);
    files->changes = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    files->all = g_ptr_array_new();
    return files;
}

NativeNames *files_native_names(const Files *files)
{
    return files->native;
}

static void unshare_file(Files *files, struct known_file *file)
{
    uprobes_detach(kernel_uprobes(files->kernel), g_steal_pointer(&file->shared_link));
}

static void free_file(struct known_file *file)
{
    hook_plan_free(file->hooks);
    plan_free(file->plan);
    text_release(file->soname);
    g_clear_pointer(&file->needed, g_ptr_array_unref);
    g_free(file->offsets);
    g_free(file->cookies);
    g_free(file->problem);
    g_free(file->path);
    g_free(file);
}

void files_free(Files *files)
{
    if (!files)
        return;
    files_unshare_all(files);
    pointers_each(struct known_file, file, files->all)
        free_file(file);
    close_fd(&files->changes);
    g_ptr_array_unref(files->all);
    g_hash_table_unref(files->by_inode);
    g_free(files);
}

// Takes the file out of BPF's sight.
static void withdraw(Files *files, struct known_file *file)
{
    if (g_hash_table_lookup(files->by_inode, &file->inode) != file)
        return;
    unshare_file(files, file);
    inotify_rm_watch(files->changes, file->change_watch);
    kernel_remove_file(files->kernel, file->inode, &file->record,
                       file->plan ? file->plan->inner_calls : nullptr);
    g_hash_table_remove(files->by_inode, &file->inode);
}

bool files_was_rewritten(const struct known_file *file)
{
    struct stat now;

    return fstat(file->fd, &now) || now.st_size != file->status.st_size ||
           memcmp(&now.st_mtim, &file->status.st_mtim, sizeof(now.st_mtim)) != 0;
}

bool files_is_unchanged(Files *files, const struct known_file *file)
{
    auto_fd again = descriptor_reopen(file->fd);
    return !files_was_rewritten(file) && again >= 0 &&
           kernel_inode_of(files->kernel, again) == file->inode;
}

static void read_linkage(struct known_file *file, const Image *image)
{
    g_autoptr(GPtrArray) sonames = image_dynamic_strings(image, DT_SONAME);
    g_autofree char *name = g_path_get_basename(file->path);
    const GArray *code = image_code_ranges(image);
    uint64_t offset;

    file->soname = text_hold(sonames->len ? sonames->pdata[0] : name);
    file->needed = image_dynamic_strings(image, DT_NEEDED);
    for (unsigned i = 0; i < file->needed->len; i++) {
        g_autofree char *last_part = g_path_get_basename(file->needed->pdata[i]);
        file->needed->pdata[i] = (void *)text_hold(last_part);
    }
    g_ptr_array_set_free_func(file->needed, (GDestroyNotify)text_release);
    file->debug_slot = image_dynamic_slot(image, DT_DEBUG);
    if (code->len && image_offset_of(image, g_array_index(code, struct range, 0).start, &offset))
        file->code_shift = g_array_index(code, struct range, 0).start - offset;
}

static void store_sites(Files *files, struct known_file *file)
{
    GArray *sites = file->plan->sites;

    file->offsets = g_new(uint64_t, sites->len);
    file->cookies = g_new(uint64_t, sites->len);
    for (unsigned i = 0; i < sites->len; i++) {
        struct site *site = &g_array_index(sites, struct planned_site, i).site;
        site->place.file = file->record.id;
        file->offsets[i] = site->place.at;
        if (!kernel_add_site(files->kernel, site, &file->cookies[i])) {
            file->plan->gap =
                "there is no room for more probes, so counts are short; name a target";
            g_array_set_size(sites, i);
        }
    }
}

static void study(Files *files, struct known_file *file, bool wants_table)
{
    g_autoptr(GError) error = nullptr;
    g_autoptr(Image) image = image_open(file->fd, &error);
    g_autoptr(Cfi) cfi = image ? cfi_open(image) : nullptr;
    g_autoptr(GArray) rows = nullptr;

    if (!image) {
        file->problem = g_strdup(error->message);
        file->has_table = true;
    } else {
        file->plan =
            plan_file(image, cfi,
                      (kernel_settings(files->kernel)->follows_returns ? PLAN_FOLLOWS : 0) |
                          (implant_is_code(file->fd) ? PLAN_SAMPLER : 0));
        read_linkage(file, image);
        // A library that takes malloc's place is allocator through and through, but for tcmalloc,
        // through which the program's own sbrk passes too.
        if (file->plan->interposes && !file->debug_slot &&
            !(file->plan->layers & LAYER_BIT(LAYER_TCMALLOC)))
            file->record.rule_flags = RULE_ALLOCATOR;
        file->record.rule_flags |= file->plan->rule_flags;
        store_sites(files, file);
        // Even with no stacks asked for, an allocator's own mappings are known by their stacks.
        file->has_table = wants_table || file->plan->sites->len;
        rows = file->has_table ? unwind_table_build(image, cfi, file->plan->evaluators) : nullptr;
    }
    file->lacks_room = !kernel_put_file(files->kernel, file->inode, &file->record,
                                        file->plan ? file->plan->inner_calls : nullptr, rows);
}

static struct known_file *open_file(Files *files, int pid, const struct code_mapping *mapping,
                                    bool wants_table)
{
    struct known_file *file = g_new0(struct known_file, 1);

    file->inode = mapping->inode;
    file->change_watch = -1;
    file->fd = proc_open_mapped(pid, mapping->start, mapping->end, &file->path);
    if (file->fd < 0 || fstat(file->fd, &file->status) ||
        kernel_inode_of(files->kernel, file->fd) != file->inode) {
        close_fd(&file->fd);
        free_file(file);
        return nullptr;
    }
    file->record.id = ++files->last_id;
    native_add_file(files->native, file->record.id, file->fd, file->path, pid);
    study(files, file, wants_table);
    if (file->plan && file->plan->sites->len && !file->plan->is_sampler)
        file->change_watch =
            inotify_add_watch(files->changes, descriptor_path(file->fd).text, IN_MODIFY);
    file->never_share = file->change_watch < 0;
    g_hash_table_insert(files->by_inode, &file->inode, file);
    g_ptr_array_add(files->all, file);
    return file;
}

struct known_file *files_acquire(Files *files, int pid, const struct code_mapping *mapping,
                                 bool wants_table)
{
    struct known_file *file = g_hash_table_lookup(files->by_inode, &mapping->inode);

    // A file that is in use is left as it is, since a mere `touch` looks the same.
    if (file && !file->users && files_was_rewritten(file)) {
        withdraw(files, file);
        file = nullptr;
    }
    if (!file)
        file = open_file(files, pid, mapping, wants_table);
    if (file)
        file->users++;
    return file;
}

void files_release(struct known_file *file)
{
    file->users--;
    file->idle_since = clock_now();
}

void files_load_table(Files *files, struct known_file *file)
{
    g_autoptr(Image) image = file->has_table ? nullptr : image_open(file->fd, nullptr);

    file->has_table = true;
    if (!image)
        return;
    g_autoptr(Cfi) cfi = cfi_open(image);
    g_autoptr(GArray) rows = unwind_table_build(image, cfi, file->plan->evaluators);
    file->lacks_room |= !kernel_put_file(files->kernel, file->inode, &file->record, nullptr, rows);
}

const struct hook_plan *files_hooks(struct known_file *file)
{
    g_autoptr(Image) image = file->plan && !file->hooks ? image_open(file->fd, nullptr) : nullptr;

    if (image)
        file->hooks = plan_hooks(image, file->plan);
    return file->hooks;
}

int files_change_fd(const Files *files)
{
    return files->changes;
}

bool files_take_changes(Files *files)
{
    char events[4096];
    return read(files->changes, events, sizeof(events)) > 0;
}

void files_withdraw_rewritten(Files *files)
{
    pointers_each(struct known_file, file, files->all)
        if (!file->users && file->change_watch >= 0 && files_was_rewritten(file))
            withdraw(files, file);
}

void files_unshare_all(Files *files)
{
    pointers_each(struct known_file, file, files->all)
        unshare_file(files, file);
}

void files_expire(Files *files)
{
    for (unsigned i = files->all->len; i--;) {
        struct known_file *file = files->all->pdata[i];
        if (file->users || clock_now() - file->idle_since < IDLE_LIFE)
            continue;
        withdraw(files, file);
        for (unsigned site = 0; file->plan && site < file->plan->sites->len; site++)
            kernel_remove_site(files->kernel, file->cookies[site]);
        native_retire_file(files->native, file->record.id);
        free_file(g_ptr_array_steal_index_fast(files->all, i));
    }
}
