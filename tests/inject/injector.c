// Injects the sampler into a process, hooks it in and takes the hooks out again, so many times.
// With no BPF to load, a cycle takes a millisecond or two. Usage: injector PID CYCLES
#include "base/scope.h"
#include "patch/claims.h"
#include "patch/implant.h"
#include "patch/space.h"
#include "proc/mappings.h"
#include "proc/process.h"
#include "trace/hooking.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOOKED_US 300

struct file {
    struct hook_plan *hooks;
    uint64_t code_shift;
    bool is_plugin;
};

static GHashTable *files; // by inode

static struct file *study(int pid, const struct mapping *mapping)
{
    g_autofree char *path = nullptr;
    auto_fd fd = proc_open_mapped(pid, mapping->start, mapping->end, &path);
    g_autoptr(Image) image = fd < 0 ? nullptr : image_open(fd, nullptr);
    uint64_t offset;

    if (!image)
        return nullptr;
    g_autoptr(Cfi) cfi = cfi_open(image);
    uint64_t code = g_array_index(image_code_ranges(image), struct range, 0).start;
    image_offset_of(image, code, &offset);
    struct file file = {plan_hooks(image, plan_file(image, cfi, 0)), code - offset,
                        strstr(path, "plugin")};
    g_hash_table_insert(files, GSIZE_TO_POINTER(mapping->inode), g_memdup2(&file, sizeof(file)));
    return g_hash_table_lookup(files, GSIZE_TO_POINTER(mapping->inode));
}

static GArray *list_loaded(int pid)
{
    GArray *loaded = g_array_new(false, false, sizeof(struct loaded));
    g_autoptr(GArray) mappings = mappings_list(pid);

    array_each(struct mapping, mapping, mappings) {
        if (!mapping->is_code || !mapping->inode || g_str_has_prefix(mapping->name, "/memfd:"))
            continue;
        struct file *file = g_hash_table_lookup(files, GSIZE_TO_POINTER(mapping->inode));
        file = file ? file : study(pid, mapping);
        if (file)
            g_array_append_val(
                loaded,
                ((struct loaded){file->hooks, mapping->start - mapping->offset - file->code_shift,
                                 !loaded->len, !file->is_plugin}));
    }
    return loaded;
}

static bool cycle(int pid, int memory, int claims, GError **error)
{
    g_autoptr(GArray) loaded = list_loaded(pid);
    struct hooking hooking = {.memory = memory};
    struct implant implant;

    if (!hooking_choose(&hooking, loaded, true, error) ||
        !implant_create(
            &implant,
            (struct borrow_request){pid, false, hooking.call, .sigreturn = hooking.sigreturn}, pid,
            claims, error))
        return false;
    hooking.base = implant.base;
    bool is_ready = hooking_prepare(&hooking, false, error);
    if (is_ready) {
        hooking_set(&hooking, loaded);
        g_usleep(HOOKED_US);
        hooking_clear(&hooking, loaded);
    }
    implant_close(&implant, claims);
    return is_ready;
}

int main(int, char **argv)
{
    int pid = (int)strtol(argv[1], nullptr, 10), memory = space_open(pid), claims = claims_open();
    g_autoptr(GError) error = nullptr;

    files = g_hash_table_new(nullptr, nullptr);
    g_array_unref(list_loaded(pid));
    puts("ready 0");
    fflush(stdout);
    for (long left = strtol(argv[2], nullptr, 10); left; left--) {
        if (!cycle(pid, memory, claims, &error)) {
            complain("%s", error->message);
            return 1;
        }
    }
    return 0;
}
