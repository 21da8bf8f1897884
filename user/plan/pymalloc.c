// Plans CPython's object and mem allocators: the default functions, and every inlined copy.
#include "plan/guard.h"

#include "base/scope.h"
#include "runtime/python.h"

#include <stdlib.h>

#define MAX_STRAIGHT_CALL 12
#define MAX_MENTIONS 8192
#define ARENA_CALL_DEPTH 2

// In the order of the allocator table. Their first argument is a context that they ignore.
static const struct table_slot {
    const char *name;
    struct signature signature;
} slots[] = {
    {"malloc", {.size = 2}},
    {"calloc", {.count = 2, .size = 3}},
    {"realloc", {.block = 2, .size = 3}},
};

// A copy that is inlined in one of these is not its own caller.
static const char *const public_functions[] = {
    "PyObject_Malloc", "PyObject_Calloc", "PyObject_Realloc",
    "PyMem_Malloc",    "PyMem_Calloc",    "PyMem_Realloc",
};

// One default function, while its copies are sought.
struct hunt {
    struct planner *planner;
    const struct table_slot *slot;
    const char *name;
    uint64_t function;
    enum layer layer;
    GHashTable *whole_calls; // calls to it that a guard leads straight to
    int *unresolved;
};

// The address of the table's malloc slot, which the domain's public function calls through.
static uint64_t find_table(struct planner *planner, const char *public_malloc)
{
    const struct symbol *symbol = image_find(planner->image, public_malloc);
    struct table_call call = {};
    struct flow flow;

    flow_start(&flow, planner->image);
    return symbol && guard_find_call(planner, &flow, symbol->address, &call)
               ? call.pointer.is.constant
               : 0;
}

// From the file and not the process, where a hook may have taken its place.
static uint64_t default_function(struct planner *planner, uint64_t table, size_t slot)
{
    uint64_t function;
    return table && image_pointer(planner->image, table + slot * sizeof(function), &function)
               ? function
               : 0;
}

static bool is_public_function(struct planner *planner, uint64_t address)
{
    const struct range *function = cfi_function_at(planner->cfi, address);
    for (size_t i = 0; function && i < G_N_ELEMENTS(public_functions); i++) {
        const struct symbol *symbol = image_find(planner->image, public_functions[i]);
        if (symbol && symbol->address == function->start)
            return true;
    }
    return false;
}

// Whether the guard, once passed, only calls the function, whose own site then counts the call.
static bool only_calls_function(const struct hunt *hunt, const struct guard *guard)
{
    struct instruction instruction = {.next = guard->if_equal};

    for (int i = 0; i < MAX_STRAIGHT_CALL && instruction.op < OP_CALL; i++)
        if (!decode(hunt->planner->decoder, instruction.next, &instruction))
            return false;
    if ((instruction.op != OP_CALL && instruction.op != OP_JUMP) ||
        decode_target(hunt->planner->decoder, &instruction) != hunt->function)
        return false;
    g_hash_table_add(hunt->whole_calls, GSIZE_TO_POINTER(instruction.address));
    return true;
}

static bool read_argument(const struct guard *guard, int number, int32_t absent,
                          struct operand *operand)
{
    struct value value = number ? guard->at_call.registers[argument_register(number - 1)]
                                : (struct value){true, operand_constant(absent)};
    *operand = value.is;
    // A word at a fixed address would have to be relocated.
    return value.known && !value_is_fixed(value, true);
}

static uint32_t nesting_flags(const struct hunt *hunt)
{
    return hunt->slot->signature.block ? SITE_RESIZES | SITE_FORWARDS | SITE_JUMPS_TO_PLAIN : 0;
}

static void add_guard_site(const struct hunt *hunt, const struct guard *guard)
{
    struct planner *planner = hunt->planner;
    struct signature signature = hunt->slot->signature;
    const GArray *code = planner_function(planner, guard->address);
    uint64_t rule_end;
    struct site site = {
        .rule = cfi_rule_at(planner->cfi, guard->address, &rule_end),
        .layer = hunt->layer,
        .flags = SITE_IF_EQUAL | nesting_flags(hunt) |
                 (is_public_function(planner, guard->address) ? 0 : SITE_IN_CALLER),
    };

    if (code && decode_is_boundary(code, guard->address) &&
        read_argument(guard, signature.size, 0, &site.size) &&
        read_argument(guard, signature.count, 1, &site.count) &&
        read_argument(guard, signature.block, 0, &site.subject))
        planner_add_site(planner, guard->address, hunt->name, site);
    else
        ++*hunt->unresolved;
}

static void study_mention(const struct hunt *hunt, uint64_t mention, GArray *guards, GArray *calls)
{
    struct planner *planner = hunt->planner;
    const GArray *code = planner_function(planner, mention);
    const struct instruction *instruction = code ? decode_covering(code, mention) : nullptr;

    // The zeros that end the padding before a function also read as a way to it.
    if (!instruction && mention + sizeof(uint32_t) == hunt->function)
        return;
    if (!instruction ||
        (planner_names(instruction, hunt->function) && !guard_follow(planner, instruction, guards)))
        ++*hunt->unresolved;
    else if (instruction->op == OP_CALL && (uint64_t)instruction->to.value == hunt->function)
        g_array_append_val(calls, *instruction);
}

static void hunt_copies(const struct hunt *hunt)
{
    struct planner *planner = hunt->planner;
    g_autoptr(GArray) guards = g_array_new(false, false, sizeof(struct guard));
    g_autoptr(GArray) calls = g_array_new(false, false, sizeof(struct instruction));
    g_autoptr(GArray) mentions = planner_mentions(planner, hunt->function, MAX_MENTIONS);

    if (!mentions) {
        ++*hunt->unresolved;
        return;
    }
    array_each(uint64_t, mention, mentions)
        study_mention(hunt, *mention, guards, calls);
    array_each(struct guard, guard, guards)
        if (!only_calls_function(hunt, guard))
            add_guard_site(hunt, guard);
    // What remains are the calls from realloc and its copies.
    array_each(struct instruction, call, calls)
        if (!g_hash_table_contains(hunt->whole_calls, GSIZE_TO_POINTER(call->address)))
            planner_add_inner_call(planner, call);
}

static void plan_domain(struct planner *planner, const char *domain, uint64_t table,
                        enum layer layer, int *unresolved)
{
    for (size_t i = 0; i < G_N_ELEMENTS(slots); i++) {
        g_autofree char *name = g_strdup_printf("%s %s", domain, slots[i].name);
        g_autoptr(GHashTable) whole_calls = g_hash_table_new(nullptr, nullptr);
        uint64_t function = default_function(planner, table, i);
        struct hunt hunt = {planner, &slots[i], name, function, layer, whole_calls, unresolved};
        struct site site;
        uint64_t address = function ? entry_site(planner, function, slots[i].signature, &site) : 0;

        if (!address) {
            ++*unresolved;
            continue;
        }
        site.layer = layer;
        site.flags |= nesting_flags(&hunt);
        planner_add_site(planner, address, name, site);
        hunt_copies(&hunt);
        // So that a new arena's mapping is not counted as well as its blocks
        if (!slots[i].signature.block)
            reach_add_inner_calls(planner, function, ARENA_CALL_DEPTH);
    }
}

// The table ends with free.
static void plan_table(struct planner *planner, uint64_t table, enum layer layer)
{
    for (size_t i = 0; i < G_N_ELEMENTS(slots); i++, table += sizeof(uint64_t))
        hooks_add_table_entry(planner, table, layer, i ? SHAPE_PY_GENERAL : SHAPE_PY_PLAIN,
                              slots[i].signature);
    hooks_add_table_entry(planner, table, layer, SHAPE_PY_FREE, (struct signature){.block = 2});
}

void plan_pymalloc(struct planner *planner)
{
    struct python_version version;
    if (!python_version_of(planner->image, &version))
        return;
    uint64_t object_table = find_table(planner, "PyObject_Malloc");
    uint64_t memory_table = find_table(planner, "PyMem_Malloc");
    uint64_t object_malloc = default_function(planner, object_table, 0);
    uint64_t memory_malloc = default_function(planner, memory_table, 0);
    uint64_t raw_table = find_table(planner, "PyMem_RawMalloc");
    uint64_t raw_malloc = default_function(planner, raw_table, 0);
    int unresolved = 0;

    if (!object_malloc || !memory_malloc || object_malloc == raw_malloc) {
        planner->plan->gap =
            "this Python has no pymalloc that heapsnoop can find (a debug build, or "
            "older than 3.4): objects are counted only with PYTHONMALLOC=malloc";
        return;
    }
    // Only free-threaded builds give the domains a function each, and there mimalloc takes all
    // sizes.
    enum layer layer = object_malloc == memory_malloc ? LAYER_PYMALLOC : LAYER_MIMALLOC;
    plan_table(planner, object_table, layer);
    plan_table(planner, memory_table, layer);
    plan_domain(planner, "PyObject", object_table, layer, &unresolved);
    if (object_malloc != memory_malloc)
        plan_domain(planner, "PyMem", memory_table, layer, &unresolved);
    // Elsewhere raw memory comes from malloc, and is counted there.
    if (version.is_free_threaded && version.minor >= 15) {
        plan_table(planner, raw_table, layer);
        plan_domain(planner, "PyMem_Raw", raw_table, layer, &unresolved);
    }
    if (unresolved) {
        g_autofree char *gap =
            g_strdup_printf("%d inlined copies of Python's allocator could not be resolved, so "
                            "counts are short; run "
                            "the program with PYTHONMALLOC=malloc for whole ones",
                            unresolved);
        planner->plan->gap = g_intern_string(gap);
    }
}
