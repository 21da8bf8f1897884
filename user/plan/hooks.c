#include "plan/hooks.h"

#include "base/scope.h"
#include "plan/planner.h"

#include <string.h>

#define MAX_WORDS 4096
#define MAX_SEARCHED (16 << 20)

// Loosely, since a word is changed only if it holds one of the functions.
static bool may_be_allocator(const char *name)
{
    static const char *const prefixes[] = {"_Znw", "_Zna", "_Zdl", "_Zda", "mi_", "tc_"};

    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
        if (g_str_has_prefix(name, prefixes[i]))
            return true;
    return !g_str_has_prefix(name, "_Z") &&
           (strstr(name, "alloc") || strstr(name, "free") || strstr(name, "memalign"));
}

static struct relocated_word relocated_word(const Image *image, uint64_t address)
{
    struct relocated_word word = {address, 0};
    image_read(image, address, &word.in_file, sizeof(word.in_file));
    return word;
}

static void add_word(struct hook_plan *hooks, GArray *words, uint64_t address)
{
    if (words->len < MAX_WORDS)
        g_array_append_val(words, address);
    else
        hooks->obstacle = "it refers to its allocator in too many places";
}

static void find_pointers(struct hook_plan *hooks, Image *image)
{
    g_autoptr(GArray) references = image_references(image, may_be_allocator);
    GElf_Shdr fixed;

    array_each(struct reference, reference, references) {
        add_word(hooks, hooks->pointers, reference->address);
        if (g_str_equal(reference->name, "malloc"))
            hooks->own_malloc = relocated_word(image, reference->address);
    }
    // glibc's loader looks malloc up for itself, and keeps it where nothing changes afterwards.
    if (hooks->is_loader && image_section(image, ".data.rel.ro", &fixed))
        for (uint64_t at = 0; at < fixed.sh_size && !hooks->obstacle; at += sizeof(uint64_t))
            add_word(hooks, hooks->pointers, fixed.sh_addr + at);
    array_each(struct hook_target, target, hooks->plan->hook_targets) {
        if (target->table_word)
            add_word(hooks, hooks->pointers, target->table_word);
        if (target->shape == SHAPE_PY_PLAIN && !hooks->python_malloc.address)
            hooks->python_malloc = relocated_word(image, target->table_word);
    }
}

static uint64_t find_code(const Image *image, const char *code, size_t size)
{
    array_each(struct range, range, image_code_ranges(image)) {
        size_t length = MIN(range->end - range->start, MAX_SEARCHED);
        g_autofree char *bytes = g_malloc(length + 1);
        const char *found =
            memmem(bytes, image_read(image, range->start, bytes, length), code, size);
        if (found)
            return range->start + (found - bytes);
    }
    return 0;
}

struct hook_plan *plan_hooks(Image *image, const struct plan *plan)
{
    struct hook_plan *hooks = g_new0(struct hook_plan, 1);
    const struct symbol *plain = image_find(image, "malloc");
    g_autoptr(GPtrArray) needed = image_dynamic_strings(image, DT_NEEDED);

    hooks->plan = plan;
    hooks->pointers = g_array_new(false, false, sizeof(uint64_t));
    hooks->exports = g_array_new(false, false, sizeof(uint64_t));
    hooks->is_loader = image_find(image, "_rtld_global");
    hooks->is_dynamic = needed->len;
    hooks->debug_slot = image_dynamic_slot(image, DT_DEBUG);
    hooks->exports_malloc = plain && plain->exported && !hooks->is_loader;
    hooks->exported_malloc = hooks->exports_malloc ? plain->address : 0;
    find_pointers(hooks, image);
    array_each(struct symbol, symbol, image_symbols(image))
        if (symbol->value_at && symbol->is_function && symbol->defined && hooks->exports_malloc &&
            hooks_has_target(plan, symbol->address))
            add_word(hooks, hooks->exports, symbol->value_at);
    if (plan->layers & LIBC_LAYERS) {
        hooks->call = find_code(image, X86_CALL_AND_RETURN, sizeof(X86_CALL_AND_RETURN) - 1);
        hooks->sigreturn = find_code(image, X86_SIGRETURN, sizeof(X86_SIGRETURN) - 1);
    }
    // The hook for operator new takes its blocks from malloc.
    if (image_find(image, "_ZN11MallocBlock10alloc_map_E"))
        hooks->obstacle = "the debugging tcmalloc checks which function each block came from; use "
                          "the ordinary one";
    if (image_imports(image, "mlockall"))
        hooks->obstacle = "it may call mlockall, and the sampler's tables would count against its "
                          "limit on locked memory; --no-inject skips the attempt";
    return hooks;
}

void hook_plan_free(struct hook_plan *hooks)
{
    if (!hooks)
        return;
    g_array_unref(hooks->pointers);
    g_array_unref(hooks->exports);
    g_free(hooks);
}
