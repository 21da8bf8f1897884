// Slides a probe from a function's entry to an instruction that the kernel emulates. On any other
// it single-steps, which costs up to 17 times as much in a virtual machine.
#include "plan/flow.h"
#include "plan/planner.h"

#include "base/scope.h"

#define MAX_SLIDE 32
#define MAX_STUBS 4
#define PAGE_ALIGNMENT 4096

uint64_t entry_resolve(struct planner *planner, uint64_t entry)
{
    struct instruction instruction = {.next = entry};

    for (int i = 0; i < 2 * MAX_STUBS && decode(planner->decoder, instruction.next, &instruction);
         i++) {
        uint64_t target =
            instruction.op == OP_JUMP ? decode_target(planner->decoder, &instruction) : 0;
        if (target)
            entry = instruction.next = target;
        else if (instruction.op != OP_NOTHING)
            break;
    }
    return entry;
}

static bool find_argument(const struct flow *flow, int number, int32_t absent,
                          struct operand *operand)
{
    enum reg holder = number ? flow_holder(flow, argument_register(number - 1)) : REG_NONE;
    *operand = number ? operand_register(holder) : operand_constant(absent);
    return !number || holder != REG_NONE;
}

// Describes a site at the point that the flow has reached, if the call can still be seen from it.
static bool describe(const struct flow *flow, struct signature signature, struct site *site)
{
    struct value stack = flow->registers[REG_STACK];

    *site = (struct site){
        .rule = {.kind = RULE_SP, .cfa_offset = 8 - stack.is.constant},
        .flags = (signature.block ? SITE_RESIZES : 0) |
                 (signature.alignment || signature.page_aligned ? SITE_ALIGNS : 0) |
                 (signature.is_followed ? SITE_FOLLOWED : 0),
    };
    return stack.known && stack.is.base == REG_STACK && stack.is.index == REG_NONE &&
           !stack.is.loaded && flow_holder(flow, REG_FRAME) == REG_FRAME &&
           !(signature.is_followed && stack.is.constant) &&
           find_argument(flow, signature.extra, 0, &site->extra) &&
           find_argument(flow, signature.size, 0, &site->size) &&
           find_argument(flow, signature.count, 1, &site->count) &&
           find_argument(flow, signature.block ? signature.block : signature.alignment,
                         signature.page_aligned ? PAGE_ALIGNMENT : 0, &site->subject);
}

// Whether a loop in the function comes back to a point after its entry and not after `site`.
static bool is_reentered(struct planner *planner, uint64_t entry, uint64_t site)
{
    const GArray *code = planner_function(planner, entry);

    if (!code)
        return false;
    array_each(struct instruction, jump, code)
        if (decode_is_direct_jump(jump) && (uint64_t)jump->to.value > entry &&
            (uint64_t)jump->to.value <= site)
            return true;
    return false;
}

uint64_t entry_site(struct planner *planner, uint64_t entry, struct signature signature,
                    struct site *site)
{
    struct instruction instruction = {.next = entry};
    struct flow flow;

    flow_start(&flow, planner->image);
    for (int i = 0; i < MAX_SLIDE && decode(planner->decoder, instruction.next, &instruction);
         i++) {
        if (instruction.emulated && describe(&flow, signature, site) &&
            (instruction.address == entry || !is_reentered(planner, entry, instruction.address)))
            return instruction.address;
        if (instruction.op >= OP_CALL)
            break;
        flow_step(&flow, &instruction);
    }

    // Stepping it is. A nop or a call is still no place for a probe.
    flow_start(&flow, planner->image);
    describe(&flow, signature, site);
    instruction.next = entry;
    for (int i = 0; i < MAX_SLIDE && decode(planner->decoder, instruction.next, &instruction); i++)
        if (instruction.op != OP_NOTHING)
            return instruction.op == OP_CALL || instruction.op == OP_SYSTEM_CALL
                       ? 0
                       : instruction.address;
    return 0;
}
