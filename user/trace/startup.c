// Code from dlopen can be replaced between our look at it and our write, so it is never paused.
#include "trace/watched.h"

#include "base/scope.h"
#include "proc/process.h"

static void mark(struct use *use)
{
    use->placed &= use->pausable; // the governor has yet to take charge of it
    use->pausable = true;
}

static uint64_t bias_of(const struct use *use)
{
    return use->base - use->file->code_shift;
}

static struct use *use_with_bias(const struct watched *watched, uint64_t bias)
{
    pointers_each(struct use, use, watched->uses)
        if (use->base && use->file->plan && bias_of(use) == bias)
            return use;
    return NULL;
}

static struct use *program_of(const struct watched *watched)
{
    g_autofree char *link = g_strdup_printf("/proc/%u/exe", watched->identity.pid);
    struct stat program;

    if (stat(link, &program))
        return NULL;
    pointers_each(struct use, use, watched->uses)
        if (use->base && use->file->status.st_dev == program.st_dev &&
            use->file->status.st_ino == program.st_ino)
            return use;
    return NULL;
}

// The loader lists the program, then what was preloaded, then their dependencies, then the rest.
static void mark_up_to_last_dependency(struct watched *watched, const GArray *biases)
{
    g_autoptr(GHashTable) needed = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) loaded = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) so_far = g_ptr_array_new();

    array_each(uint64_t, bias, biases) {
        struct use *use = use_with_bias(watched, *bias);
        if (!use)
            continue;
        if (so_far->len && !g_hash_table_size(needed))
            return;
        g_ptr_array_add(so_far, use);
        g_hash_table_add(loaded, (void *)use->file->soname);
        if (g_hash_table_remove(needed, use->file->soname))
            pointers_each(struct use, earlier, so_far)
                mark(earlier);
        pointers_each(char, name, use->file->needed)
            if (!g_hash_table_contains(loaded, name))
                g_hash_table_add(needed, name);
    }
}

void watched_find_startup_files(struct watched *watched)
{
    struct use *program = program_of(watched), *libc = NULL;
    int libcs = 0;
    bool in_doubt = false;

    if (program)
        mark(program);
    pointers_each(struct use, use, watched->uses) {
        const struct plan *plan = use->file->plan;
        if (!use->base || !plan || !plan->sites->len || use == program)
            continue;
        if (plan->layers & LIBC_LAYERS) {
            libc = use;
            libcs++;
        }
        in_doubt |= !use->pausable && (use != libc || libcs > 1);
    }
    // The one C library of a dynamic program is never unloaded, even before the loader lists it.
    bool is_static = program && program->file->plan && (program->file->plan->layers & LIBC_LAYERS);
    if (libc && libcs == 1 && !is_static)
        mark(libc);
    if (in_doubt && program && program->file->debug_slot) {
        g_autoptr(GArray) biases =
            proc_link_map((int)watched->identity.pid, bias_of(program) + program->file->debug_slot);
        mark_up_to_last_dependency(watched, biases);
    }
}
