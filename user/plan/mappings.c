// Plans mmap and its relatives.
#include "plan/flow.h"
#include "plan/planner.h"

#include "base/scope.h"

#define MAX_WRAPPER_BYTES 4096

static const struct wrapper {
    const char *name;
    struct signature signature;
    uint32_t flags;
    bool has_result; // that a live mapping needs
} wrappers[] = {
    {"mmap", {.size = 2, .count = 3, .block = 4, .extra = 1}, 0, true},
    {"mremap", {.size = 3, .count = 2, .block = 1}, SITE_MREMAP, true},
    {"munmap", {.size = 2, .block = 1}, SITE_MUNMAP, false},
    {"brk", {.size = 1}, SITE_BRK, false},
};

// The branch that tests the result of a system call, or else the very next instruction.
static const struct instruction *after_system_call(const GArray *code,
                                                   const struct instruction *call)
{
    const struct instruction *end = (struct instruction *)code->data + code->len, *next = call + 1;

    while (next < end && next->op == OP_COMPARE)
        next++;
    // Another path may join at the branch, with something else in the registers.
    array_each(struct instruction, jump, code)
        if (decode_is_direct_jump(jump) && next < end && (uint64_t)jump->to.value >= call->next &&
            (uint64_t)jump->to.value <= next->address)
            return nullptr;
    next = next < end && next->emulated ? next : call + 1;
    return next < end && next->op != OP_NOTHING && next->op != OP_CALL && next->op != OP_SYSTEM_CALL
               ? next
               : nullptr;
}

// False unless the function makes system calls itself, and the result of each can be seen.
static bool add_result_sites(struct planner *planner, const struct wrapper *wrapper,
                             const struct symbol *symbol)
{
    g_autoptr(GArray) code =
        symbol->size <= MAX_WRAPPER_BYTES
            ? decode_function(planner->decoder,
                              (struct range){symbol->address, symbol->address + symbol->size})
            : nullptr;
    // A system call keeps its first three arguments where a function has them.
    struct site site = {.subject = operand_register(argument_register(0)),
                        .count = operand_register(argument_register(1)),
                        .size = operand_register(argument_register(2)),
                        .extra = operand_register(REG_RESULT),
                        .layer = LAYER_MMAP,
                        .flags = wrapper->flags | SITE_RESULT};
    unsigned calls = 0, seen = 0;

    for (unsigned i = 0; code && i < code->len; i++) {
        const struct instruction *call = &g_array_index(code, struct instruction, i);
        const struct instruction *after =
            call->op == OP_SYSTEM_CALL ? after_system_call(code, call) : nullptr;
        calls += call->op == OP_SYSTEM_CALL;
        seen += after && planner_add_site(planner, after->address, wrapper->name, site);
    }
    return calls && seen == calls;
}

void plan_mappings(struct planner *planner, bool is_libc)
{
    bool follows = planner->follows;

    // tcmalloc has these too, and makes the system calls itself. Others' would be wrappers.
    if (!is_libc && (!(planner->plan->layers & LAYER_BIT(LAYER_TCMALLOC)) ||
                     image_imports(planner->image, "dlsym")))
        return;
    unsigned first = planner->plan->sites->len;
    for (const struct wrapper *wrapper = wrappers; wrapper < wrappers + G_N_ELEMENTS(wrappers);
         wrapper++) {
        const struct symbol *symbol = image_find(planner->image, wrapper->name);
        struct site site;
        if (!symbol || !symbol->is_function || (wrapper->flags == SITE_MUNMAP && !planner->follows))
            continue;
        uint64_t address =
            entry_site(planner, entry_resolve(planner, symbol->address), wrapper->signature, &site);
        site.layer = LAYER_MMAP;
        site.flags = wrapper->flags;
        follows &= planner_add_site(planner, address, wrapper->name, site);
        follows = follows && (!wrapper->has_result || add_result_sites(planner, wrapper, symbol));
    }
    // With one of them unseen, a mapping would seem to leak.
    for (unsigned i = first; planner->follows && !follows && i < planner->plan->sites->len; i++)
        g_array_index(planner->plan->sites, struct planned_site, i).site.flags |= SITE_UNFOLLOWED;
}
