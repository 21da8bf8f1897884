// Plans the probes on Ruby's object slots. The allocator is inlined into many functions, and each
// copy starts with a gate: "is the collector running, stressed or hooked?" If so it calls a slow
// path, whose arguments tell where the size is. Objects with no write barrier always take a second
// slow path, so their copies may have no gate.
#include "plan/flow.h"
#include "plan/planner.h"

#include "base/scope.h"
#include "include/ruby.h"

#define POOL_ARGUMENT 5 // of both slow paths, counted from 1
#define MAX_PATH_INSTRUCTIONS 64
#define MAX_GATE_INSTRUCTIONS 4
#define MAX_MENTIONS 256

struct hunt {
    struct planner *planner;
    bool has_pools;
    bool has_one_copy;       // which all objects pass through
    struct instruction test; // of one gate; the others test the same bits of the same field
};

static bool is_test_of_bits(const struct instruction *test)
{
    return test->op == OP_OTHER && test->writes_flags && test->to.kind == PLACE_MEMORY &&
           test->to.size == 2 && test->from.kind == PLACE_CONSTANT;
}

// The branch of the gate that starts with this instruction, or null.
static const struct instruction *gate_at(const struct hunt *hunt, const GArray *code,
                                         const struct instruction *test)
{
    const struct instruction *end = &g_array_index(code, struct instruction, code->len);

    if (!is_test_of_bits(test) ||
        (hunt->test.address &&
         (test->to.value != hunt->test.to.value || test->from.value != hunt->test.from.value)))
        return nullptr;
    for (const struct instruction *next = test + 1;
         next < end && next <= test + MAX_GATE_INSTRUCTIONS; next++) {
        if (next->op == OP_BRANCH)
            return next->condition == IF_EQUAL || next->condition == IF_NOT_EQUAL ? next : nullptr;
        if (next->writes_flags || next->op >= OP_CALL)
            break;
    }
    return nullptr;
}

// Runs the flow from a gate to the call of a slow path, and returns that function, or 0.
static uint64_t follow_gate(struct planner *planner, const struct instruction *branch,
                            struct flow *flow)
{
    uint64_t address =
        branch->condition == IF_NOT_EQUAL ? (uint64_t)branch->to.value : branch->next;
    struct instruction instruction;

    flow_start(flow, planner->image);
    for (int i = 0; i < MAX_PATH_INSTRUCTIONS && decode(planner->decoder, address, &instruction) &&
                    instruction.op != OP_STOP;
         i++) {
        if (instruction.op == OP_CALL)
            return decode_target(planner->decoder, &instruction);
        flow_step(flow, &instruction);
        address = instruction.op == OP_JUMP ? decode_target(planner->decoder, &instruction)
                                            : instruction.next;
    }
    return 0;
}

// Returns the slow path of the function's first gate, or 0.
static uint64_t learn_gate(struct hunt *hunt, uint64_t function)
{
    const GArray *code = planner_function(hunt->planner, function);
    struct flow flow;

    for (unsigned i = 0; code && i < code->len; i++) {
        const struct instruction *test = &g_array_index(code, struct instruction, i);
        const struct instruction *branch = gate_at(hunt, code, test);
        if (branch) {
            hunt->test = *test;
            return follow_gate(hunt->planner, branch, &flow);
        }
    }
    return 0;
}

// The first function in the same file that this one calls or jumps to, other than by its name.
static uint64_t first_callee(struct planner *planner, uint64_t function)
{
    const struct range *own = cfi_function_at(planner->cfi, function);
    const GArray *code = planner_function(planner, function);

    for (unsigned i = 0; code && i < code->len; i++) {
        const struct instruction *call = &g_array_index(code, struct instruction, i);
        const struct range *callee = cfi_function_at(planner->cfi, call->to.value);
        if ((call->op == OP_CALL || call->op == OP_JUMP) && call->to.kind == PLACE_CONSTANT &&
            callee && callee != own && callee->start == (uint64_t)call->to.value)
            return callee->start;
    }
    return 0;
}

static bool add_slot_site(const struct hunt *hunt, uint64_t address, struct site site)
{
    // No probe sees a slot freed, and their traps would spend the budget that live blocks need.
    if (hunt->planner->follows)
        return true;
    site.layer = LAYER_RUBY;
    site.flags |= SITE_DOUBLES;
    site.size = hunt->has_pools ? site.size : operand_constant(0);
    site.count = operand_constant(LEAST_SLOT_BYTES);
    site.subject = site.extra = operand_constant(0);
    return address && planner_add_site(hunt->planner, address, "newobj", site);
}

static bool add_gate(const struct hunt *hunt, const struct instruction *branch)
{
    struct planner *planner = hunt->planner;
    g_autoptr(GArray) none = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GArray) calls = reach_calls(planner, branch->address, none, none);
    struct flow flow;
    uint64_t end;

    if (!follow_gate(planner, branch, &flow))
        return false;
    // So the second slow path knows that this object has been counted, and the heap's new pages
    // are not blamed on whichever line happened to need one.
    array_each(struct instruction, call, calls)
        planner_add_inner_call(planner, call);
    struct value pool = flow.registers[argument_register(POOL_ARGUMENT - 1)];
    return (pool.known || !hunt->has_pools) &&
           add_slot_site(
               hunt, branch->address,
               (struct site){.size = pool.is,
                             .rule = cfi_rule_at(planner->cfi, branch->address, &end),
                             .flags = SITE_IN_CALLER | (hunt->has_one_copy ? 0 : SITE_FORWARDS)});
}

// False if the function has none, or one that cannot be probed.
static bool add_gates(const struct hunt *hunt, const GArray *code)
{
    bool has_gate = false;

    array_each(struct instruction, test, code) {
        const struct instruction *branch = gate_at(hunt, code, test);
        if (branch && !add_gate(hunt, branch))
            return false;
        has_gate |= branch != nullptr;
    }
    return has_gate;
}

static bool add_callers(const struct hunt *hunt, uint64_t slow_path)
{
    struct planner *planner = hunt->planner;
    g_autoptr(GHashTable) seen = g_hash_table_new(nullptr, nullptr);
    g_autoptr(GArray) mentions = planner_mentions(planner, slow_path, MAX_MENTIONS);
    bool is_whole = true;

    if (!mentions)
        return false;
    array_each(uint64_t, mention, mentions) {
        const GArray *code = planner_function(planner, *mention);
        const struct instruction *call = code ? decode_covering(code, *mention) : nullptr;
        is_whole &= !planner_is_blind_at(planner, *mention);
        if (call && call->op == OP_CALL && (uint64_t)call->to.value == slow_path &&
            g_hash_table_add(seen, (void *)code))
            is_whole &= add_gates(hunt, code);
    }
    return is_whole && g_hash_table_size(seen);
}

static bool add_unprotected(const struct hunt *hunt, uint64_t function)
{
    struct signature signature = {.size = hunt->has_pools ? POOL_ARGUMENT : 0};
    struct site site = {};
    uint64_t address = function ? entry_site(hunt->planner, function, signature, &site) : 0;

    if (address)
        reach_add_inner_calls(hunt->planner, function, 0);
    return add_slot_site(hunt, address, site);
}

static bool add_sites(struct planner *planner, unsigned pools)
{
    const struct symbol *protected = image_find(planner->image, "rb_wb_protected_newobj_of");
    const struct symbol *unprotected = image_find(planner->image, "rb_wb_unprotected_newobj_of");
    struct hunt hunt = {planner, .has_pools = pools > 1};

    if (!protected || !unprotected || !pools)
        return false;
    // From 3.4 both pass the request on to one function, which has the gate.
    uint64_t second = first_callee(planner, unprotected->address);
    hunt.has_one_copy = second && second == first_callee(planner, protected->address);
    uint64_t slow_path = learn_gate(&hunt, hunt.has_one_copy ? second : protected->address);
    return slow_path && add_callers(&hunt, slow_path) &&
           (hunt.has_one_copy || add_unprotected(&hunt, second));
}

void plan_slots(struct planner *planner, unsigned pools)
{
    if (!add_sites(planner, pools) && !planner->follows)
        planner->plan->gap = "not every place where this Ruby takes an object's slot can be "
                             "probed, so slots are missed; what objects get from malloc is counted";
}
