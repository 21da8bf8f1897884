#include "plan/flow.h"

#include <string.h>

static const struct value unknown;

struct operand operand_constant(int32_t constant)
{
    return (struct operand){.constant = constant, .base = REG_NONE, .index = REG_NONE};
}

struct operand operand_register(enum reg reg)
{
    return (struct operand){.base = reg, .index = REG_NONE};
}

bool value_equal(struct value a, struct value b)
{
    return a.known && b.known && !memcmp(&a.is, &b.is, sizeof(a.is));
}

bool value_is_fixed(struct value value, bool loaded)
{
    return value.known && value.is.loaded == loaded && value.is.base == REG_NONE &&
           value.is.index == REG_NONE;
}

static struct value constant(int64_t number)
{
    return (struct value){number == (int32_t)number, operand_constant((int32_t)number)};
}

static struct value sum(struct value a, struct value b)
{
    struct value total = constant((int64_t)a.is.constant + b.is.constant);
    const struct {
        enum reg reg;
        int scale;
    } terms[] = {
        {a.is.index, a.is.scale}, {b.is.index, b.is.scale}, {a.is.base, 1}, {b.is.base, 1}};

    if (value_equal(b, constant(0)))
        return a;
    if (!a.known || !b.known || a.is.loaded || b.is.loaded)
        return unknown;
    for (size_t i = 0; i < G_N_ELEMENTS(terms); i++) {
        if (terms[i].reg == REG_NONE)
            continue;
        if (terms[i].scale == 1 && total.is.base == REG_NONE) {
            total.is.base = terms[i].reg;
        } else if (total.is.index == REG_NONE) {
            total.is.index = terms[i].reg;
            total.is.scale = terms[i].scale;
        } else {
            return unknown;
        }
    }
    return total;
}

static struct value product(struct value value, int64_t factor)
{
    if (factor == 1)
        return value;
    if (!value.known || value.is.loaded || value.is.index != REG_NONE ||
        (value.is.base != REG_NONE && (factor < 0 || factor > UINT8_MAX)))
        return unknown;
    struct value scaled = constant(value.is.constant * factor);
    scaled.is.index = value.is.base;
    scaled.is.scale = value.is.base == REG_NONE ? 0 : factor;
    return scaled;
}

static struct value register_value(const struct flow *flow, enum reg reg)
{
    return reg == REG_NONE ? constant(0) : flow->registers[reg];
}

static struct value address_of(const struct flow *flow, const struct place *place)
{
    if (place->kind != PLACE_MEMORY)
        return unknown;
    return sum(sum(register_value(flow, place->base), constant(place->value)),
               product(register_value(flow, place->index), place->scale));
}

static struct value load(const struct flow *flow, struct value address)
{
    uint64_t target;

    if (flow->store_count > FLOW_STORES)
        return unknown;
    for (int i = flow->store_count - 1; i >= 0; i--)
        if (value_equal(flow->stores[i].address, address))
            return flow->stores[i].value;
    if (value_is_fixed(address, false) && image_got_slot(flow->image, address.is.constant, &target))
        return constant((int64_t)target);
    address.known &= !address.is.loaded;
    address.is.loaded = true;
    return address;
}

static void store(struct flow *flow, struct value address, struct value value)
{
    if (flow->store_count < FLOW_STORES) {
        flow->stores[flow->store_count].address = address;
        flow->stores[flow->store_count].value = value;
    }
    flow->store_count = MIN(flow->store_count, FLOW_STORES) + 1;
}

struct value flow_value(const struct flow *flow, const struct place *place)
{
    if (place->kind == PLACE_CONSTANT)
        return constant(place->value);
    if (place->kind == PLACE_OTHER || place->size != 8)
        return unknown;
    return place->kind == PLACE_REGISTER ? flow->registers[place->base]
                                         : load(flow, address_of(flow, place));
}

void flow_start(struct flow *flow, Image *image)
{
    *flow = (struct flow){.image = image};
    for (enum reg reg = 0; reg < REG_NONE; reg++)
        flow->registers[reg] = (struct value){true, operand_register(reg)};
}

// What an instruction leaves in its first operand.
static struct value result_of(const struct flow *flow, const struct instruction *instruction)
{
    struct value to = flow_value(flow, &instruction->to),
                 from = flow_value(flow, &instruction->from);
    struct value result = unknown;

    if (instruction->op == OP_MOVE)
        result = from;
    else if (instruction->op == OP_ADDRESS)
        result = address_of(flow, &instruction->from);
    else if (instruction->op == OP_ADD)
        result = sum(to, from);
    else if (instruction->op == OP_SUBTRACT)
        result = sum(to, product(from, -1));
    else if (instruction->op == OP_SHIFT_LEFT && value_is_fixed(from, false))
        result = from.is.constant >= 0 && from.is.constant < 8 ? product(to, 1 << from.is.constant)
                                                               : unknown;
    else if (instruction->op == OP_POP)
        result = load(flow, flow->registers[REG_STACK]);

    // Writing 32 bits of a register clears the rest, which is harmless only for a constant.
    bool widens = instruction->to.kind == PLACE_REGISTER && instruction->to.size == 4 &&
                  value_is_fixed(result, false) && result.is.constant >= 0;
    return instruction->to.size == 8 || widens ? result : unknown;
}

void flow_step(struct flow *flow, const struct instruction *instruction)
{
    const struct place *to = &instruction->to;
    struct value result = result_of(flow, instruction), stack = flow->registers[REG_STACK];
    uint32_t lost = instruction->op == OP_CALL || instruction->op == OP_SYSTEM_CALL
                        ? CALL_CLOBBERS
                        : instruction->writes;

    if (instruction->op == OP_PUSH)
        store(flow, sum(stack, constant(-8)), flow_value(flow, to));
    else if (to->kind == PLACE_MEMORY && instruction->op < OP_COMPARE)
        store(flow, address_of(flow, to), result);

    for (enum reg reg = 0; reg < REG_NONE; reg++)
        if (lost & REG_BIT(reg))
            flow->registers[reg] = to->kind == PLACE_REGISTER && to->base == reg ? result : unknown;
    if (instruction->op == OP_PUSH || instruction->op == OP_POP)
        flow->registers[REG_STACK] = sum(stack, constant(instruction->op == OP_PUSH ? -8 : 8));
}

enum reg flow_holder(const struct flow *flow, enum reg original)
{
    struct value wanted = {true, operand_register(original)};
    if (value_equal(flow->registers[original], wanted))
        return original;
    for (enum reg reg = 0; reg < REG_NONE; reg++)
        if (value_equal(flow->registers[reg], wanted))
            return reg;
    return REG_NONE;
}
