#include "elf/decode.h"

#include "base/scope.h"

#include <capstone/capstone.h>
#include <stdlib.h>
#include <string.h>

#define MAX_INSTRUCTION_BYTES 15
#define MAX_FUNCTION_BYTES (1 << 20)

struct decoder {
    Image *image;
    csh handle;
    cs_insn *scratch;
    uint64_t start; // of `bytes`
    size_t length;
    uint8_t bytes[4096];
};

// One more than the register that each of Capstone's is a part of, or 0.
#define PART(name, reg) [X86_REG_##name] = (reg) + 1
#define LETTERED(x)                                                                                \
    PART(R##x##X, R##x##X), PART(E##x##X, R##x##X), PART(x##X, R##x##X), PART(x##L, R##x##X),      \
        PART(x##H, R##x##X)
#define POINTER(xx) PART(R##xx, R##xx), PART(E##xx, R##xx), PART(xx, R##xx), PART(xx##L, R##xx)
#define NUMBERED(r) PART(r, r), PART(r##D, r), PART(r##W, r), PART(r##B, r)
static const uint8_t registers[X86_REG_ENDING] = {
    LETTERED(A),   LETTERED(B),   LETTERED(C),   LETTERED(D),   POINTER(SI),   POINTER(DI),
    POINTER(BP),   POINTER(SP),   NUMBERED(R8),  NUMBERED(R9),  NUMBERED(R10), NUMBERED(R11),
    NUMBERED(R12), NUMBERED(R13), NUMBERED(R14), NUMBERED(R15),
};

static const uint8_t ops[X86_INS_ENDING] = {
    [X86_INS_MOV] = OP_MOVE,        [X86_INS_MOVABS] = OP_MOVE,
    [X86_INS_LEA] = OP_ADDRESS,     [X86_INS_ADD] = OP_ADD,
    [X86_INS_SUB] = OP_SUBTRACT,    [X86_INS_SHL] = OP_SHIFT_LEFT,
    [X86_INS_SAL] = OP_SHIFT_LEFT,  [X86_INS_CMP] = OP_COMPARE,
    [X86_INS_PUSH] = OP_PUSH,       [X86_INS_POP] = OP_POP,
    [X86_INS_LEAVE] = OP_LEAVE,     [X86_INS_NOP] = OP_NOTHING,
    [X86_INS_ENDBR64] = OP_NOTHING, [X86_INS_SYSCALL] = OP_SYSTEM_CALL,
    [X86_INS_CALL] = OP_CALL,       [X86_INS_JMP] = OP_JUMP,
    [X86_INS_RET] = OP_STOP,        [X86_INS_UD2] = OP_STOP,
    [X86_INS_HLT] = OP_STOP,        [X86_INS_INT3] = OP_STOP,
};

static const uint8_t conditions[X86_INS_ENDING] = {
    [X86_INS_JE] = IF_EQUAL,
    [X86_INS_JNE] = IF_NOT_EQUAL,
    [X86_INS_JO] = IF_OVERFLOW,
    [X86_INS_JNO] = IF_NO_OVERFLOW,
};

enum reg argument_register(int index)
{
    static const enum reg arguments[] = {RDI, RSI, RDX, RCX, R8, R9};
    return arguments[index];
}

Decoder *decoder_open(Image *image)
{
    Decoder *decoder = g_new0(Decoder, 1);
    decoder->image = image;
    if (cs_open(CS_ARCH_X86, CS_MODE_64, &decoder->handle) != CS_ERR_OK)
        g_error("Capstone was built without x86");
    cs_option(decoder->handle, CS_OPT_DETAIL, CS_OPT_ON);
    decoder->scratch = cs_malloc(decoder->handle);
    return decoder;
}

void decoder_free(Decoder *decoder)
{
    if (!decoder)
        return;
    cs_free(decoder->scratch, 1);
    cs_close(&decoder->handle);
    g_free(decoder);
}

static enum reg register_of(x86_reg name)
{
    return name < X86_REG_ENDING && registers[name] ? registers[name] - 1 : REG_NONE;
}

static struct place place_of(const cs_insn *raw, int index)
{
    const cs_x86 *x86 = &raw->detail->x86;
    const cs_x86_op *operand = &x86->operands[index];
    struct place place = {.base = REG_NONE, .index = REG_NONE};

    if (index >= x86->op_count)
        return place;
    place.size = operand->size;
    if (operand->type == X86_OP_REG) {
        place.base = register_of(operand->reg);
        place.kind = place.base == REG_NONE ? PLACE_OTHER : PLACE_REGISTER;
    } else if (operand->type == X86_OP_IMM) {
        place.kind = PLACE_CONSTANT;
        place.value = operand->imm;
    } else if (operand->mem.segment == X86_REG_INVALID && x86->addr_size == 8) {
        place.kind = PLACE_MEMORY;
        place.base = register_of(operand->mem.base);
        place.index = register_of(operand->mem.index);
        place.scale = operand->mem.scale;
        place.value = operand->mem.disp;
        if (operand->mem.base == X86_REG_RIP)
            place.value += (int64_t)(raw->address + raw->size);
    }
    return place;
}

// The forms that the kernel's uprobes emulate, less `nop`, which newer kernels rewrite, and `call`,
// which some do not enter on the shadow stack.
static bool is_emulated(const uint8_t *bytes)
{
    bool is_push = (bytes[bytes[0] == 0x41] & 0xf8) == 0x50;
    bool is_branch = (bytes[0] & 0xf0) == 0x70 || (bytes[0] == 0x0f && (bytes[1] & 0xf0) == 0x80);
    return is_push || is_branch || bytes[0] == 0xe9 || bytes[0] == 0xeb;
}

static void note_writes(const Decoder *decoder, struct instruction *instruction)
{
    const cs_insn *raw = decoder->scratch;
    cs_regs read, written;
    uint8_t read_count, written_count = 0;

    cs_regs_access(decoder->handle, raw, read, &read_count, written, &written_count);
    for (int i = 0; i < written_count; i++) {
        instruction->writes |= REG_BIT(register_of(written[i]));
        instruction->writes_flags |= written[i] == X86_REG_EFLAGS;
    }
    // Capstone 4's lists have gaps and strays, so the first operand is decided here.
    uint32_t first = instruction->to.kind == PLACE_REGISTER ? REG_BIT(instruction->to.base) : 0;
    bool only_reads = raw->id == X86_INS_TEST || instruction->op == OP_COMPARE ||
                      instruction->op == OP_PUSH || instruction->op >= OP_NOTHING;
    instruction->writes = only_reads ? 0 : (instruction->writes | first) & ~REG_BIT(REG_NONE);
}

bool decode(Decoder *decoder, uint64_t address, struct instruction *instruction)
{
    uint64_t into = address - decoder->start;
    if (into >= decoder->length || decoder->length - into < MAX_INSTRUCTION_BYTES) {
        decoder->length =
            image_read(decoder->image, address, decoder->bytes, sizeof(decoder->bytes));
        decoder->start = address;
        into = 0;
    }
    const uint8_t *bytes = decoder->bytes + into;
    size_t left = decoder->length - into;
    uint64_t next = address;
    const cs_insn *raw = decoder->scratch;
    if (!cs_disasm_iter(decoder->handle, &bytes, &left, &next, decoder->scratch))
        return false;

    *instruction = (struct instruction){
        .address = address,
        .next = next,
        .op = ops[raw->id],
        .condition = conditions[raw->id],
        .to = place_of(raw, 0),
        .from = place_of(raw, 1),
        .returns = raw->id == X86_INS_RET,
        .emulated = is_emulated(raw->bytes),
    };
    if (instruction->op == OP_OTHER && cs_insn_group(decoder->handle, raw, CS_GRP_JUMP))
        instruction->op = OP_BRANCH;
    if (raw->id == X86_INS_XOR && instruction->to.kind == PLACE_REGISTER &&
        instruction->from.kind == PLACE_REGISTER &&
        instruction->to.base == instruction->from.base) {
        instruction->op = OP_MOVE;
        instruction->from = (struct place){PLACE_CONSTANT, REG_NONE, REG_NONE, .value = 0};
    }
    note_writes(decoder, instruction);
    return true;
}

static int compare_address_to_instruction(const void *key, const void *element)
{
    const uint64_t *address = key;
    const struct instruction *instruction = element;
    return *address < instruction->address ? -1 : *address >= instruction->next;
}

const struct instruction *decode_covering(const GArray *code, uint64_t address)
{
    return bsearch(&address, code->data, code->len, sizeof(struct instruction),
                   compare_address_to_instruction);
}

bool decode_is_boundary(const GArray *code, uint64_t address)
{
    const struct instruction *instruction = decode_covering(code, address);
    return instruction && instruction->address == address;
}

GArray *decode_function(Decoder *decoder, struct range function)
{
    g_autoptr(GArray) code = g_array_new(false, false, sizeof(struct instruction));
    struct instruction instruction = {.next = function.start};

    if (function.end - function.start > MAX_FUNCTION_BYTES)
        return nullptr;
    while (instruction.next < function.end) {
        if (!decode(decoder, instruction.next, &instruction))
            return nullptr;
        g_array_append_val(code, instruction);
    }
    array_each(struct instruction, jump, code) {
        uint64_t landing = jump->to.value;
        if (decode_is_direct_jump(jump) && landing >= function.start && landing < function.end &&
            !decode_is_boundary(code, landing))
            return nullptr;
    }
    return instruction.next == function.end ? g_steal_pointer(&code) : nullptr;
}

uint64_t decode_target(Decoder *decoder, const struct instruction *instruction)
{
    const struct place *to = &instruction->to;
    uint64_t target;

    if (to->kind == PLACE_CONSTANT)
        return to->value;
    bool is_fixed = to->kind == PLACE_MEMORY && to->base == REG_NONE && to->index == REG_NONE;
    return is_fixed && image_got_slot(decoder->image, to->value, &target) ? target : 0;
}

bool decode_add_mentions(const Image *image, struct range code, uint64_t target, unsigned most,
                         GArray *mentions)
{
    uint8_t bytes[65536];
    uint32_t word;

    for (uint64_t start = code.start; start < code.end; start += sizeof(bytes) - sizeof(word) + 1) {
        size_t length = image_read(image, start, bytes, sizeof(bytes));
        if (!length || mentions->len > most)
            break;
        for (size_t i = 0; i + sizeof(word) <= length; i++) {
            uint64_t at = start + i;
            memcpy(&word, bytes + i, sizeof(word));
            if (word == target || word == (uint32_t)(target - at - sizeof(word)))
                g_array_append_val(mentions, at);
        }
    }
    return mentions->len <= most;
}
