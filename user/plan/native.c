// Plans malloc and its relatives, in whichever implementation a file holds.
#include "plan/flow.h"
#include "plan/planner.h"

#include "base/scope.h"

#include <string.h>

#define MAX_PREFIX 32
#define MAX_OVERFLOW_SEARCH 16

enum role {
    ALLOCATES,
    ALLOCATES_AS_NEW, // an exception may be thrown in it
    ALLOCATES_UNSEEN, // no free need come
    FREES,            // probed only for live blocks
    MAPS_ONLY,        // not probed, but any memory that it maps is the allocator's
    OVERFLOWS_ONLY,   // goes on to realloc, perhaps in another file, unless the size overflows
};

struct function {
    const char *name;
    struct signature signature;
    enum role role;
};

static const struct function c_functions[] = {
    {"malloc", {.size = 1}, ALLOCATES},
    {"calloc", {.count = 1, .size = 2}, ALLOCATES},
    {"realloc", {.block = 1, .size = 2}, ALLOCATES},
    {"memalign", {.alignment = 1, .size = 2}, ALLOCATES},
    {"aligned_alloc", {.alignment = 1, .size = 2}, ALLOCATES},
    {"posix_memalign", {.extra = 1, .alignment = 2, .size = 3}, ALLOCATES},
    {"valloc", {.size = 1, .page_aligned = true}, ALLOCATES},
    {"pvalloc", {.size = 1, .page_aligned = true}, ALLOCATES},
    {"free", {.block = 1}, FREES},
    {"free_sized", {.block = 1}, FREES},
    {"free_aligned_sized", {.block = 1}, FREES},
    {},
};

static const struct function cxx_functions[] = {
    {"_Znwm", {.size = 1}, ALLOCATES_AS_NEW},
    {"_Znam", {.size = 1}, ALLOCATES_AS_NEW},
    {"_ZnwmRKSt9nothrow_t", {.size = 1}, ALLOCATES_AS_NEW},
    {"_ZnamRKSt9nothrow_t", {.size = 1}, ALLOCATES_AS_NEW},
    {"_ZnwmSt11align_val_t", {.size = 1, .alignment = 2}, ALLOCATES_AS_NEW},
    {"_ZnamSt11align_val_t", {.size = 1, .alignment = 2}, ALLOCATES_AS_NEW},
    {"_ZnwmSt11align_val_tRKSt9nothrow_t", {.size = 1, .alignment = 2}, ALLOCATES_AS_NEW},
    {"_ZnamSt11align_val_tRKSt9nothrow_t", {.size = 1, .alignment = 2}, ALLOCATES_AS_NEW},
    {"_ZdlPv", {.block = 1}, FREES},
    {"_ZdlPvm", {.block = 1}, FREES},
    {"_ZdaPv", {.block = 1}, FREES},
    {"_ZdaPvm", {.block = 1}, FREES},
    {"_ZdlPvRKSt9nothrow_t", {.block = 1}, FREES},
    {"_ZdaPvRKSt9nothrow_t", {.block = 1}, FREES},
    {"_ZdlPvSt11align_val_t", {.block = 1}, FREES},
    {"_ZdaPvSt11align_val_t", {.block = 1}, FREES},
    {"_ZdlPvmSt11align_val_t", {.block = 1}, FREES},
    {"_ZdaPvmSt11align_val_t", {.block = 1}, FREES},
    {},
};

// What a linked-in allocator runs before main, if the program keeps its symbols.
static const struct function constructors[] = {
    {"jemalloc_constructor", {}, MAPS_ONLY},
    {"_mi_process_init", {}, MAPS_ONLY},
    {},
};

static const struct function libc_functions[] = {
    {"reallocarray", {}, OVERFLOWS_ONLY},
    {},
};

static const struct function jemalloc_functions[] = {
    {"mallocx", {.size = 1}, ALLOCATES},
    {"rallocx", {.block = 1, .size = 2}, ALLOCATES},
    {"xallocx", {.block = 1, .size = 2, .extra = 1}, ALLOCATES},
    {"dallocx", {.block = 1}, FREES},
    {"sdallocx", {.block = 1}, FREES},
    {"mallctl", {}, MAPS_ONLY},
    {},
};

static const struct function tcmalloc_functions[] = {
    {"malloc_skip_new_handler", {.size = 1}, ALLOCATES},
    {"cfree", {.block = 1}, FREES},
    {},
};

static const struct function mimalloc_functions[] = {
    {"zalloc", {.size = 1}, ALLOCATES},
    {"malloc_small", {.size = 1}, ALLOCATES},
    {"zalloc_small", {.size = 1}, ALLOCATES},
    {"mallocn", {.count = 1, .size = 2}, ALLOCATES},
    {"new_n", {.count = 1, .size = 2}, ALLOCATES_AS_NEW},
    {"reallocn", {.block = 1, .count = 2, .size = 3}, ALLOCATES},
    {"reallocarray", {.block = 1, .count = 2, .size = 3}, ALLOCATES},
    {"reallocf", {.block = 1, .size = 2}, ALLOCATES},
    {"rezalloc", {.block = 1, .size = 2}, ALLOCATES},
    {"recalloc", {.block = 1, .count = 2, .size = 3}, ALLOCATES},
    {"malloc_aligned", {.size = 1, .alignment = 2}, ALLOCATES},
    {"zalloc_aligned", {.size = 1, .alignment = 2}, ALLOCATES},
    {"calloc_aligned", {.count = 1, .size = 2, .alignment = 3}, ALLOCATES},
    {"realloc_aligned", {.block = 1, .size = 2}, ALLOCATES},
    {"free_size", {.block = 1}, FREES},
    {"free_aligned", {.block = 1}, FREES},
    {"free_size_aligned", {.block = 1}, FREES},
    {"cfree", {.block = 1}, FREES},
    {"heap_malloc", {.size = 2}, ALLOCATES_UNSEEN},
    {"heap_zalloc", {.size = 2}, ALLOCATES_UNSEEN},
    {"heap_calloc", {.count = 2, .size = 3}, ALLOCATES_UNSEEN},
    {"heap_realloc", {.block = 2, .size = 3}, ALLOCATES_UNSEEN},
    {},
};

// The first whose marker a file defines is its allocator. The others export glibc's names too.
static const struct allocator {
    enum layer layer;
    const char *marker;
    const char *prefix; // null: whatever stands before the marker, which the build chooses
    const struct function *own_functions;
} allocators[] = {
    {LAYER_JEMALLOC, "rallocx", nullptr, jemalloc_functions},
    {LAYER_TCMALLOC, "tc_malloc", "tc_", tcmalloc_functions},
    {LAYER_MIMALLOC, "mi_malloc", "mi_", mimalloc_functions},
    {LAYER_MUSL, "__dls3", "", libc_functions},
    {LAYER_MUSL, "__libc_malloc_impl", "", libc_functions},
    {LAYER_GLIBC, "__libc_malloc", "", libc_functions},
    {LAYER_MALLOC, "malloc", "", nullptr},
};

struct entry {
    uint64_t address;
    const char *name;
    const struct function *function;
    enum layer layer;
};

static char *find_prefix(Image *image, const struct allocator *allocator)
{
    if (allocator->prefix)
        return image_find(image, allocator->marker) ? g_strdup(allocator->prefix) : nullptr;
    array_each(struct symbol, symbol, image_symbols(image))
        if (symbol->defined && symbol->is_function &&
            strnlen(symbol->name, MAX_PREFIX) < MAX_PREFIX &&
            g_str_has_suffix(symbol->name, allocator->marker)) {
            g_autofree char *prefix =
                g_strndup(symbol->name, strlen(symbol->name) - strlen(allocator->marker));
            g_autofree char *plain = g_strconcat(prefix, "malloc", nullptr);
            if (image_find(image, plain))
                return g_steal_pointer(&prefix);
        }
    return nullptr;
}

static const struct entry *entry_at(const GArray *entries, uint64_t address)
{
    array_each(struct entry, entry, entries)
        if (entry->address == address)
            return entry;
    return nullptr;
}

static bool may_throw(const struct function *function)
{
    return strstr(function->name, "new_n") ||
           (g_str_has_prefix(function->name, "_Zn") && !strstr(function->name, "nothrow"));
}

static void add_hook(struct planner *planner, const struct symbol *symbol, enum layer layer,
                     const struct function *function)
{
    enum hook_shape shape = function->role == FREES            ? SHAPE_FREE
                            : function->role == OVERFLOWS_ONLY ? SHAPE_OVERFLOW
                            : may_throw(function)              ? SHAPE_NEW
                                                               : SHAPE_GENERAL;
    uint8_t flags = (g_str_equal(function->name, "reallocf") ? LINK_ALWAYS_FREES : 0) |
                    (g_str_has_prefix(function->name, "heap_") ? LINK_NEEDS_NO_FREE : 0);

    if (function->role != MAPS_ONLY)
        hooks_add_function(planner, symbol, layer, shape, function->signature, flags);
}

static void collect(struct planner *planner, GArray *entries, enum layer layer, const char *prefix,
                    const struct function *functions)
{
    for (const struct function *function = functions; function && function->name; function++) {
        g_autofree char *name = g_strconcat(prefix, function->name, nullptr);
        const struct symbol *symbol = image_find(planner->image, name);
        if (!symbol || !symbol->is_function)
            continue;
        struct entry entry = {entry_resolve(planner, symbol->address), symbol->name, function,
                              layer};
        add_hook(planner, symbol, layer, function);
        if (!entry_at(entries, entry.address))
            g_array_append_val(entries, entry);
    }
}

static void collect_allocator(struct planner *planner, GArray *entries,
                              const struct allocator *allocator, const char *prefix)
{
    const struct symbol *plain = image_find(planner->image, "malloc");
    bool is_libc = allocator->own_functions == libc_functions;

    collect(planner, entries, allocator->layer, prefix, c_functions);
    collect(planner, entries, allocator->layer, prefix, allocator->own_functions);
    collect(planner, entries, allocator->layer, "", constructors);
    // Beside a prefixed allocator, a static program may hold the C library's as well.
    if (is_libc || !plain || !entry_at(entries, entry_resolve(planner, plain->address)))
        return;
    planner->plan->interposes = plain->exported;
    collect(planner, entries, allocator->layer, "", c_functions);
    collect(planner, entries, allocator->layer, "", cxx_functions);
}

static void add_overflow_site(struct planner *planner, const struct entry *entry)
{
    struct instruction instruction = {.next = entry->address};
    struct site site = {
        .size = operand_constant(-1),
        .count = operand_constant(1),
        .subject = operand_constant(0),
        .layer = entry->layer,
    };

    for (int i = 0; i < MAX_OVERFLOW_SEARCH && instruction.op < OP_CALL; i++)
        if (!decode(planner->decoder, instruction.next, &instruction))
            return;
    if (instruction.condition != IF_OVERFLOW && instruction.condition != IF_NO_OVERFLOW)
        return;
    uint64_t address =
        instruction.condition == IF_OVERFLOW ? (uint64_t)instruction.to.value : instruction.next;
    if (decode(planner->decoder, address, &instruction) && instruction.op != OP_CALL &&
        instruction.op != OP_NOTHING)
        planner_add_site(planner, address, entry->name, site);
}

// The flags that say how the entry's code leads to other entries.
static uint32_t study_nesting(struct planner *planner, const GArray *entries, const GArray *probed,
                              const struct entry *entry)
{
    g_autoptr(GArray) reached = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GArray) calls = reach_calls(planner, entry->address, probed, reached);
    uint32_t flags = 0;

    array_each(uint64_t, address, reached) {
        struct signature inner = entry_at(entries, *address)->function->signature;
        flags |= SITE_FORWARDS | (inner.alignment || inner.page_aligned ? SITE_JUMPS_TO_ALIGNED
                                                                        : SITE_JUMPS_TO_PLAIN);
    }
    bool calls_entry = false;
    array_each(struct instruction, call, calls) {
        planner_add_inner_call(planner, call);
        calls_entry |=
            nullptr !=
            entry_at(entries, entry_resolve(planner, decode_target(planner->decoder, call)));
    }
    // With no unwind tables, a mapping is known to be malloc's by its direct caller alone.
    if (entry->function == c_functions && !cfi_function_at(planner->cfi, entry->address))
        reach_add_inner_calls(planner, entry->address, 1);
    if (entry->function == c_functions && !flags && !calls_entry)
        hooks_make_plain(planner, image_find(planner->image, entry->name)->address);
    // Any callee may jump on to an entry. Only malloc itself is known to be the end of the line.
    bool never_forwards = entry->function == c_functions && entry->layer != LAYER_MIMALLOC;
    return never_forwards ? flags : flags | SITE_FORWARDS;
}

static bool allocates(const struct entry *entry)
{
    return entry->function->role <= ALLOCATES_UNSEEN;
}

// An allocator that we do not know may switch stacks in mid-call, which a return probe cannot
// survive.
static bool is_followed_as(const struct planner *planner, const struct entry *entry, enum role role)
{
    return planner->follows && entry->function->role == role && entry->layer != LAYER_MALLOC;
}

// False if it could not be placed.
static bool add_site(struct planner *planner, const struct entry *entry, uint32_t nesting)
{
    struct signature signature = entry->function->signature;
    struct site site;

    signature.is_followed = is_followed_as(planner, entry, ALLOCATES);
    signature.extra = signature.is_followed ? signature.extra : 0;
    uint64_t address = entry_site(planner, entry->address, signature, &site);
    if (!allocates(entry))
        site.flags = SITE_FREES;
    else if (signature.extra)
        site.flags |= nesting | (signature.block ? SITE_IN_PLACE : SITE_RETURNS_STATUS);
    else if (is_followed_as(planner, entry, ALLOCATES_AS_NEW))
        site.flags |= nesting | SITE_FOLLOWED | SITE_THROWS;
    else
        site.flags |= nesting | (signature.is_followed ? 0 : SITE_UNFOLLOWED);
    site.layer = entry->layer;
    return planner_add_site(planner, address, entry->name, site);
}

static void add_return_sites(struct planner *planner, const struct entry *entry,
                             const GArray *probed)
{
    g_autoptr(GArray) stops = reach_stops(planner, entry->address, probed);

    array_each(struct instruction, stop, stops) {
        const GArray *code = planner_function(planner, stop->address);
        if (stop->returns && code && decode_is_boundary(code, stop->address))
            planner_add_site(planner, stop->address, entry->name,
                             (struct site){.layer = entry->layer, .flags = SITE_RETURNS});
    }
}

// With a way to free unseen, its blocks would seem to leak.
static void follow_none(struct planner *planner)
{
    array_each(struct planned_site, planned, planner->plan->sites)
        if (planned->site.flags & SITE_FOLLOWED)
            planned->site.flags ^= SITE_FOLLOWED | SITE_UNFOLLOWED;
}

static int frees_first(const void *a, const void *b)
{
    return allocates(a) - allocates(b);
}

static void add_sites(struct planner *planner, GArray *entries)
{
    g_autoptr(GArray) probed = g_array_new(false, false, sizeof(uint64_t));
    bool is_whole = true;

    array_each(struct entry, entry, entries)
        if (allocates(entry))
            g_array_append_val(probed, entry->address);
    // Probes go in in this order, so a call is followed only once its end and its free can be seen.
    g_array_sort(entries, frees_first);
    array_each(struct entry, entry, entries) {
        if (entry->function->role == OVERFLOWS_ONLY) {
            add_overflow_site(planner, entry);
            continue;
        }
        uint32_t nesting = study_nesting(planner, entries, probed, entry);
        if (is_followed_as(planner, entry, ALLOCATES_AS_NEW))
            add_return_sites(planner, entry, probed);
        if (allocates(entry) || is_followed_as(planner, entry, FREES))
            is_whole &= add_site(planner, entry, nesting);
    }
    if (!is_whole)
        follow_none(planner);
}

// A malloc that can reach the C library's is taken for a wrapper, whose calls are counted there.
static bool is_wrapper(struct planner *planner)
{
    if (!image_imports(planner->image, "dlsym") && !image_imports(planner->image, "__libc_malloc"))
        return false;
    planner->plan->gap =
        "its malloc is not one that heapsnoop knows: only the calls that it passes "
        "on to the C library are counted";
    return true;
}

void plan_native_allocator(struct planner *planner)
{
    g_autoptr(GArray) entries = g_array_new(false, false, sizeof(struct entry));
    // CPython's private copy of mimalloc is reached through its allocator table.
    bool is_python = image_find(planner->image, "PyObject_Malloc");
    // Before 2.32, glibc's loader exported a small malloc for its own start.
    bool is_loader = image_find(planner->image, "_rtld_global");

    for (const struct allocator *allocator = allocators;
         allocator < allocators + G_N_ELEMENTS(allocators); allocator++) {
        g_autofree char *prefix = find_prefix(planner->image, allocator);
        const struct symbol *marker = image_find(planner->image, allocator->marker);
        if (!prefix || (is_python && allocator->layer == LAYER_MIMALLOC))
            continue;
        if (allocator->layer == LAYER_MALLOC &&
            (entries->len || is_loader || !marker->is_function || is_wrapper(planner)))
            continue;
        collect_allocator(planner, entries, allocator, prefix);
        if (planner->plan->interposes)
            break;
    }
    add_sites(planner, entries);
    if (entries->len)
        plan_mappings(planner, planner->plan->layers & LIBC_LAYERS);
}
