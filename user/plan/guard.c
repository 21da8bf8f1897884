#include "plan/guard.h"

#include "base/scope.h"

#define MAX_PATH_INSTRUCTIONS 256
#define MAX_OPEN_BRANCHES 8
#define MAX_COMPARE_DISTANCE 32

static uint64_t not_equal_edge(const struct instruction *branch)
{
    return branch->condition == IF_NOT_EQUAL ? (uint64_t)branch->to.value : branch->next;
}

static uint64_t other_edge(const struct instruction *branch, uint64_t edge)
{
    return edge == branch->next ? (uint64_t)branch->to.value : branch->next;
}

static bool is_sought(const struct table_call *call, uint64_t address, struct value pointer)
{
    if (call->address)
        return address == call->address;
    return call->pointer.known ? value_equal(pointer, call->pointer)
                               : value_is_fixed(pointer, true);
}

bool guard_find_call(struct planner *planner, struct flow *flow, uint64_t address,
                     struct table_call *call)
{
    struct {
        struct flow flow;
        uint64_t address;
    } open[MAX_OPEN_BRANCHES];
    struct instruction instruction;
    int open_count = 0;

    for (int i = 0; i < MAX_PATH_INSTRUCTIONS && planner->followed++ < MAX_FOLLOWED &&
                    decode(planner->decoder, address, &instruction);
         i++) {
        bool indirect = (instruction.op == OP_CALL || instruction.op == OP_JUMP) &&
                        instruction.to.kind != PLACE_CONSTANT;
        struct value pointer = flow_value(flow, &instruction.to);

        if (indirect && is_sought(call, address, pointer)) {
            *call = (struct table_call){pointer, address, false};
            return true;
        }
        call->in_doubt |=
            indirect && !value_is_fixed(pointer, true) && !value_is_fixed(pointer, false);
        if (indirect || instruction.op == OP_CALL || instruction.op == OP_STOP) {
            if (!open_count--)
                return false;
            *flow = open[open_count].flow;
            address = open[open_count].address;
        } else if (instruction.op == OP_BRANCH) {
            address = not_equal_edge(&instruction);
            if (open_count < MAX_OPEN_BRANCHES) {
                open[open_count].flow = *flow;
                open[open_count++].address = other_edge(&instruction, address);
            }
        } else {
            flow_step(flow, &instruction);
            address = instruction.op == OP_JUMP ? (uint64_t)instruction.to.value : instruction.next;
        }
    }
    call->in_doubt = true;
    return false;
}

// Reads the guard that starts with a compare of `pointer` against the default function. True too
// if it is plainly no guard: CPython also compares to learn which allocator is in use.
static bool read_guard(struct planner *planner, const struct instruction *compare,
                       const struct place *pointer, GArray *guards)
{
    struct instruction branch = *compare;
    struct flow flow;

    flow_start(&flow, planner->image);
    struct table_call call = {.pointer = flow_value(&flow, pointer)};
    for (int i = 0; branch.op != OP_BRANCH; i++) {
        uint64_t next = branch.op == OP_JUMP ? (uint64_t)branch.to.value : branch.next;
        if (i == MAX_COMPARE_DISTANCE || !decode(planner->decoder, next, &branch))
            return false;
        if (branch.op != OP_BRANCH &&
            (branch.writes_flags || branch.op == OP_CALL || branch.op == OP_STOP))
            return true;
        flow_step(&flow, &branch);
    }
    if (!call.pointer.known || (branch.condition != IF_EQUAL && branch.condition != IF_NOT_EQUAL))
        return false;

    uint64_t if_different = not_equal_edge(&branch);
    if (!guard_find_call(planner, &flow, if_different, &call))
        return !call.in_doubt;
    array_each(struct guard, known, guards)
        if (known->address == branch.address)
            return true;

    if (guards->len >= MAX_SITES_PER_FILE)
        return false;
    struct guard guard = {branch.address, other_edge(&branch, if_different), {}};
    flow_start(&guard.at_call, planner->image);
    guard_find_call(planner, &guard.at_call, if_different, &call);
    g_array_append_val(guards, guard);
    return true;
}

// "Before the instruction at `address`, the default function's address is in this place."
struct fact {
    uint64_t address;
    int32_t offset;
    uint16_t reg;
    uint16_t on_stack; // at reg + offset
};

struct tracking {
    GHashTable *seen;
    GQueue waiting;
};

static void learn(struct tracking *tracking, struct fact fact, uint64_t address)
{
    fact.address = address;
    GBytes *key = g_bytes_new(&fact, sizeof(fact));
    if (g_hash_table_contains(tracking->seen, key)) {
        g_bytes_unref(key);
        return;
    }
    g_hash_table_add(tracking->seen, key);
    g_queue_push_tail(&tracking->waiting, (void *)g_bytes_get_data(key, nullptr));
}

static bool fact_of(const struct place *place, struct fact *fact)
{
    *fact = (struct fact){0, (int32_t)place->value, place->base, place->kind == PLACE_MEMORY};
    return place->kind == PLACE_REGISTER ||
           (fact->on_stack && place->index == REG_NONE &&
            (place->base == REG_STACK || place->base == REG_FRAME));
}

static bool is_at(struct fact fact, const struct place *place)
{
    struct fact other;
    return fact_of(place, &other) && other.reg == fact.reg && other.offset == fact.offset &&
           other.on_stack == fact.on_stack;
}

// Carries a fact over an instruction. False if the instruction ends it.
static bool survives(struct planner *planner, struct fact *fact,
                     const struct instruction *instruction)
{
    struct flow flow;

    flow_start(&flow, planner->image);
    flow_step(&flow, instruction);
    struct value after = flow.registers[fact->reg];
    if (!fact->on_stack)
        return value_equal(after, (struct value){true, operand_register(fact->reg)});
    fact->offset -= after.is.constant;
    bool overwritten = instruction->op < OP_COMPARE && is_at(*fact, &instruction->to);
    return after.known && !after.is.loaded && after.is.base == fact->reg && !overwritten &&
           (fact->reg != REG_STACK || fact->offset >= 0);
}

static bool advance(struct planner *planner, struct tracking *tracking, struct fact fact,
                    GArray *guards)
{
    struct instruction instruction;
    struct fact copy;

    if (!decode(planner->decoder, fact.address, &instruction))
        return false;
    const struct place *to = &instruction.to, *from = &instruction.from;
    if (instruction.op == OP_COMPARE && (is_at(fact, to) || is_at(fact, from)) &&
        !read_guard(planner, &instruction, is_at(fact, to) ? from : to, guards))
        return false;
    if (instruction.op == OP_MOVE && is_at(fact, from) && fact_of(to, &copy))
        learn(tracking, copy, instruction.next);
    if (instruction.op == OP_STOP || !survives(planner, &fact, &instruction))
        return true;

    bool jumps = instruction.op == OP_JUMP || instruction.op == OP_BRANCH;
    if (jumps && to->kind != PLACE_CONSTANT) // a tail call, or a switch that we cannot see through
        return !fact.on_stack && (CALL_CLOBBERS & REG_BIT(fact.reg));
    if (jumps)
        learn(tracking, fact, to->value);
    if (instruction.op != OP_JUMP && cfi_function_at(planner->cfi, instruction.address) ==
                                         cfi_function_at(planner->cfi, instruction.next))
        learn(tracking, fact, instruction.next);
    return true;
}

bool guard_follow(struct planner *planner, const struct instruction *mention, GArray *guards)
{
    g_autoptr(GHashTable) seen =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, nullptr);
    struct tracking tracking = {seen, G_QUEUE_INIT};
    struct fact first;
    bool followed = true;

    if (mention->op == OP_COMPARE)
        return read_guard(planner, mention, &mention->to, guards);
    if (fact_of(&mention->to, &first))
        learn(&tracking, first, mention->next);
    for (const struct fact *fact; (fact = g_queue_pop_head(&tracking.waiting));)
        followed &=
            planner->followed++ < MAX_FOLLOWED && advance(planner, &tracking, *fact, guards);
    return followed;
}
