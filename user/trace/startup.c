// Code from dlopen can be replaced between our look at it and our write, so it is never paused.
#include "trace/watched.h"

#include "base/scope.h"
#include "patch/space.h"
#include "proc/process.h"

static void mark(struct use *use)
{
    if (use->is_doubled)
        return;                   // we cannot tell which copy stays
    use->placed &= use->pausable; // the governor has yet to take charge of it
    use->pausable = true;
}

static struct use *use_with_bias(const struct watched *watched, uint64_t bias)
{
    pointers_each(struct use, use, watched->uses)
        if (use->mappings->len && use->file->plan && use_bias(use) == bias)
            return use;
    return nullptr;
}

struct use *watched_program(const struct watched *watched)
{
    g_autofree char *link = g_strdup_printf("/proc/%u/exe", watched->identity.pid);
    struct stat program;

    if (stat(link, &program))
        return nullptr;
    pointers_each(struct use, use, watched->uses)
        if (use->mappings->len && use->file->status.st_dev == program.st_dev &&
            use->file->status.st_ino == program.st_ino)
            return use;
    return nullptr;
}

static bool is_libc(const struct use *use)
{
    return use->file->plan && (use->file->plan->layers & LIBC_LAYERS);
}

// The loader lists the program, then what was preloaded, then their dependencies, then the rest. If
// some dependency is never recognised, only what comes before the C library is certain.
static void mark_up_to_last_dependency(struct watched *watched, const GArray *biases)
{
    g_autoptr(GHashTable) needed = g_hash_table_new(nullptr, nullptr);
    g_autoptr(GHashTable) loaded = g_hash_table_new(nullptr, nullptr);
    g_autoptr(GPtrArray) so_far = g_ptr_array_new();
    bool has_seen_libc = false;

    array_each(uint64_t, bias, biases) {
        struct use *use = use_with_bias(watched, *bias);
        if (!use)
            continue;
        g_ptr_array_add(so_far, use);
        g_hash_table_add(loaded, (void *)use->file->soname);
        bool was_needed = g_hash_table_remove(needed, use->file->soname);
        pointers_each(char, name, use->file->needed)
            if (!g_hash_table_contains(loaded, name))
                g_hash_table_add(needed, name);
        if (was_needed && (!g_hash_table_size(needed) || (is_libc(use) && !has_seen_libc)))
            pointers_each(struct use, earlier, so_far)
                mark(earlier);
        if (!g_hash_table_size(needed))
            return;
        has_seen_libc |= is_libc(use);
    }
}

void watched_find_startup_files(struct watched *watched)
{
    struct use *program = watched_program(watched), *libc = nullptr;
    int libcs = 0;
    bool in_doubt = false;

    if (program)
        mark(program);
    pointers_each(struct use, use, watched->uses) {
        const struct plan *plan = use->file->plan;
        bool exports_malloc = use->file->hooks && use->file->hooks->exports_malloc;
        if (!use->mappings->len || !plan || !(plan->sites->len || exports_malloc) ||
            plan->is_sampler || use == program)
            continue;
        if (is_libc(use)) {
            libc = use;
            libcs++;
        }
        in_doubt |= !use->pausable && (use != libc || libcs > 1);
    }
    // The one C library of a dynamic program is never unloaded, even before the loader lists it.
    bool is_static = program && is_libc(program);
    if (libc && libcs == 1 && !is_static)
        mark(libc);
    if (in_doubt && program && program->file->debug_slot) {
        auto_fd memory = proc_open((int)watched->identity.pid, "mem");
        g_autoptr(GArray) biases = space_link_map(
            memory, space_word(memory, use_bias(program) + program->file->debug_slot));
        mark_up_to_last_dependency(watched, biases);
    }
}
