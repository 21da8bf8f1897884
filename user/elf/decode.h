// Instructions, reduced to what planning and unwinding need. All decoding of x86-64 is behind this
// header.
#pragma once

#include "elf/image.h"
#include "include/x86.h"

#define REG_BIT(reg) (1U << (reg))
#define CALL_CLOBBERS                                                                              \
    (REG_BIT(RAX) | REG_BIT(RCX) | REG_BIT(RDX) | REG_BIT(RSI) | REG_BIT(RDI) | REG_BIT(R8) |      \
     REG_BIT(R9) | REG_BIT(R10) | REG_BIT(R11))

// Ranges of these are tested with <, so their order matters.
enum op {
    OP_OTHER,
    OP_MOVE,
    OP_ADDRESS, // lea
    OP_ADD,
    OP_SUBTRACT,
    OP_SHIFT_LEFT,
    OP_COMPARE,
    OP_PUSH,
    OP_POP,
    OP_LEAVE,
    OP_NOTHING,
    OP_CALL,
    OP_SYSTEM_CALL,
    OP_JUMP,
    OP_BRANCH,
    OP_STOP, // a return or a trap
};

enum condition {
    IF_OTHER,
    IF_EQUAL,
    IF_NOT_EQUAL,
    IF_OVERFLOW,
    IF_NO_OVERFLOW,
};

enum place_kind {
    PLACE_OTHER,
    PLACE_REGISTER, // `base`
    PLACE_CONSTANT, // `value`
    PLACE_MEMORY,   // at base + index * scale + value; addresses relative to rip are resolved
};

struct place {
    enum place_kind kind;
    enum reg base, index;
    int scale;
    int size;
    int64_t value;
};

struct instruction {
    uint64_t address, next;
    enum op op;
    enum condition condition;
    struct place to, from; // a call, jump, push or pop has only `to`
    uint32_t writes;       // REG_BITs
    bool writes_flags;
    bool returns;
    bool emulated; // a probe on it costs one trap, not two, and is safe
};

typedef struct decoder Decoder;

// Borrows the image.
Decoder *decoder_open(Image *image);
void decoder_free(Decoder *decoder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Decoder, decoder_free)

bool decode(Decoder *decoder, uint64_t address, struct instruction *instruction);

// A function's instructions. Null unless they fill it exactly and its own jumps land on them: the
// kernel does not check boundaries, and a probe inside an instruction corrupts the target.
GArray *decode_function(Decoder *decoder, struct range function);

// The one of a function's instructions that has a byte at `address`, or null.
const struct instruction *decode_covering(const GArray *code, uint64_t address);
// Whether an instruction of the function starts at `address`.
bool decode_is_boundary(const GArray *code, uint64_t address);

static inline bool decode_is_direct_jump(const struct instruction *instruction)
{
    return (instruction->op == OP_JUMP || instruction->op == OP_BRANCH) &&
           instruction->to.kind == PLACE_CONSTANT;
}

// Where a call or jump leads in this file, directly or through the GOT. 0 if that is not known.
uint64_t decode_target(Decoder *decoder, const struct instruction *instruction);

// The register of a C function's argument, counted from 0.
enum reg argument_register(int index);

// Adds the places in `code` whose bytes could encode `target` in an instruction, as uint64_t. False
// if that makes more than `most`.
bool decode_add_mentions(const Image *image, struct range code, uint64_t target, unsigned most,
                         GArray *mentions);
