// Follows straight-line code, keeping each register as an expression in the registers at the start.
#pragma once

#include "elf/decode.h"
#include "include/site.h"

#define FLOW_STORES 16

struct value {
    bool known;
    struct operand is;
};

struct flow {
    Image *image;
    struct value registers[REG_NONE];
    struct {
        struct value address, value;
    } stores[FLOW_STORES];
    int store_count; // past FLOW_STORES, loads are unknown
};

void flow_start(struct flow *flow, Image *image);
void flow_step(struct flow *flow, const struct instruction *instruction);
struct value flow_value(const struct flow *flow, const struct place *place);

// A register that now holds what `original` held at the start, or REG_NONE.
enum reg flow_holder(const struct flow *flow, enum reg original);

struct operand operand_constant(int32_t constant);
struct operand operand_register(enum reg reg);
bool value_equal(struct value a, struct value b);
// Whether it is a plain number, or, if `loaded`, the word at one.
bool value_is_fixed(struct value value, bool loaded);
