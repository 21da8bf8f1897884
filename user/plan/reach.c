// Finds the code that runs in an allocation function's own frame, tail calls included.
#include "plan/planner.h"

#include "base/scope.h"

static bool is_among(const GArray *addresses, uint64_t address)
{
    array_each(uint64_t, other, addresses)
        if (*other == address)
            return true;
    return false;
}

// After a call that never returns comes another function.
static bool falls_through(struct planner *planner, const struct instruction *instruction,
                          const GArray *entries)
{
    if (instruction->op == OP_JUMP || instruction->op == OP_STOP)
        return false;
    return cfi_function_at(planner->cfi, instruction->address) ==
               cfi_function_at(planner->cfi, instruction->next) &&
           !is_among(entries, instruction->next);
}

static GArray *reach_instructions(struct planner *planner, enum op op, uint64_t entry,
                                  const GArray *entries, GArray *reached)
{
    GArray *found = g_array_new(false, false, sizeof(struct instruction));
    g_autoptr(GHashTable) seen = g_hash_table_new(nullptr, nullptr);
    g_autoptr(GArray) waiting = g_array_new(false, false, sizeof(uint64_t));

    g_array_append_val(waiting, entry);
    while (waiting->len && planner->followed++ < MAX_FOLLOWED) {
        uint64_t address = g_array_index(waiting, uint64_t, waiting->len - 1);
        struct instruction instruction;
        g_array_set_size(waiting, waiting->len - 1);
        if (!g_hash_table_add(seen, GSIZE_TO_POINTER(address)) ||
            !decode(planner->decoder, address, &instruction))
            continue;

        bool jumps = instruction.op == OP_JUMP || instruction.op == OP_BRANCH;
        uint64_t target = jumps ? decode_target(planner->decoder, &instruction) : 0;
        if (target && target != entry && is_among(entries, target))
            g_array_append_val(reached, target);
        else if (target)
            g_array_append_val(waiting, target);
        if (instruction.op == op)
            g_array_append_val(found, instruction);
        if (falls_through(planner, &instruction, entries))
            g_array_append_val(waiting, instruction.next);
    }
    return found;
}

GArray *reach_calls(struct planner *planner, uint64_t entry, const GArray *entries, GArray *reached)
{
    return reach_instructions(planner, OP_CALL, entry, entries, reached);
}

GArray *reach_stops(struct planner *planner, uint64_t entry, const GArray *entries)
{
    g_autoptr(GArray) reached = g_array_new(false, false, sizeof(uint64_t));
    return reach_instructions(planner, OP_STOP, entry, entries, reached);
}

void reach_add_inner_calls(struct planner *planner, uint64_t function, int depth)
{
    g_autoptr(GArray) none = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GArray) calls = reach_calls(planner, function, none, none);

    array_each(struct instruction, call, calls) {
        planner_add_inner_call(planner, call);
        if (depth && call->to.kind == PLACE_CONSTANT)
            reach_add_inner_calls(planner, call->to.value, depth - 1);
    }
}
