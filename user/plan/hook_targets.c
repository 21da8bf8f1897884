// Lists the functions that the sampler can stand in for.
#include "plan/planner.h"

#include "base/scope.h"

bool hooks_has_target(const struct plan *plan, uint64_t function)
{
    array_each(struct hook_target, target, plan->hook_targets)
        if (target->link.real == function)
            return true;
    return false;
}

static struct hook_link link_to(uint64_t function, struct signature signature)
{
    return (struct hook_link){.real = function,
                              .size = signature.size,
                              .count = signature.count,
                              .block = signature.block,
                              .alignment = signature.alignment};
}

void hooks_add_function(struct planner *planner, const struct symbol *symbol, enum layer layer,
                        enum hook_shape shape, struct signature signature, uint8_t flags)
{
    struct hook_target target = {shape, link_to(symbol->address, signature), layer, 0};
    const struct symbol *attempt =
        image_find(planner->image, signature.alignment ? "aligned_alloc" : "malloc");

    target.link.flags = flags;
    if (signature.extra)
        target.link.flags |= signature.block ? LINK_IN_PLACE : LINK_STORES_BLOCK;
    target.link.attempt = shape == SHAPE_NEW && attempt ? attempt->address : 0;
    if (symbol->exported && !hooks_has_target(planner->plan, symbol->address) &&
        (shape != SHAPE_NEW || attempt))
        g_array_append_val(planner->plan->hook_targets, target);
}

void hooks_make_plain(struct planner *planner, uint64_t function)
{
    array_each(struct hook_target, target, planner->plan->hook_targets)
        if (target->link.real == function)
            target->shape = SHAPE_PLAIN;
}

void hooks_add_table_entry(struct planner *planner, uint64_t word, enum layer layer,
                           enum hook_shape shape, struct signature signature)
{
    struct hook_target target = {shape, link_to(0, signature), layer, word};
    uint64_t function = 0;

    image_pointer(planner->image, word, &function);
    target.link.real = function;
    target.link.bank = BANK_PYTHON;
    target.link.largest = layer == LAYER_PYMALLOC ? PYMALLOC_LIMIT : 0;
    g_array_append_val(planner->plan->hook_targets, target);
}
