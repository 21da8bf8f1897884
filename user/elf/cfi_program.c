#include "elf/cfi_program.h"

#include "include/x86.h"

#include <dwarf.h>
#include <glib.h>
#include <stdckdint.h>
#include <string.h>

#define MAX_PROGRAM_BYTES (256 << 10)
#define MAX_NUMBER_BYTES 9
#define PRIMARY_MASK 0xc0 // an opcode with any of these bits holds its first operand

// A letter for each operand: a register; an unsigned or signed number, in capitals if it counts
// units of data; a block; or a digit for a number of so many bytes.
static const char *const operands[] = {
    [DW_CFA_nop] = "",
    [DW_CFA_advance_loc] = "",
    [DW_CFA_advance_loc1] = "1",
    [DW_CFA_advance_loc2] = "2",
    [DW_CFA_advance_loc4] = "4",
    [DW_CFA_offset] = "U",
    [DW_CFA_offset_extended] = "rU",
    [DW_CFA_offset_extended_sf] = "rS",
    [DW_CFA_restore] = "",
    [DW_CFA_restore_extended] = "r",
    [DW_CFA_undefined] = "r",
    [DW_CFA_same_value] = "r",
    [DW_CFA_register] = "ru",
    [DW_CFA_remember_state] = "",
    [DW_CFA_restore_state] = "",
    [DW_CFA_def_cfa] = "ru",
    [DW_CFA_def_cfa_sf] = "rS",
    [DW_CFA_def_cfa_register] = "r",
    [DW_CFA_def_cfa_offset] = "u",
    [DW_CFA_def_cfa_offset_sf] = "S",
    [DW_CFA_def_cfa_expression] = "b",
    [DW_CFA_expression] = "rb",
    [DW_CFA_val_expression] = "rb",
    [DW_CFA_val_offset] = "rU",
    [DW_CFA_val_offset_sf] = "rS",
    [DW_CFA_GNU_args_size] = "u",
    [DW_CFA_GNU_negative_offset_extended] = "rU",
};

struct operation {
    uint8_t code;
    uint64_t reg, number;
    struct cfi_bytes block;
};

static bool skip(struct cfi_bytes *bytes, uint64_t count)
{
    bool fits = count <= (uint64_t)(bytes->end - bytes->at);
    bytes->at += fits ? count : 0;
    return fits;
}

static bool take_byte(struct cfi_bytes *bytes, uint8_t wanted)
{
    return bytes->at < bytes->end && *bytes->at == wanted && skip(bytes, 1);
}

static bool take_number(struct cfi_bytes *bytes, bool is_signed, uint64_t *number)
{
    *number = 0;
    for (int i = 0; i < MAX_NUMBER_BYTES && bytes->at < bytes->end; i++) {
        uint8_t byte = *bytes->at++;
        *number |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (!(byte & 0x80)) {
            *number |= is_signed && (byte & 0x40) ? UINT64_MAX << 7 * (i + 1) : 0;
            return true;
        }
    }
    return false;
}

static bool take_block(struct cfi_bytes *bytes, struct cfi_bytes *block)
{
    uint64_t length;

    if (!take_number(bytes, false, &length) || !skip(bytes, length))
        return false;
    *block = (struct cfi_bytes){bytes->at - length, bytes->at};
    return true;
}

static bool take_operand(struct cfi_run *run, char kind, struct operation *operation)
{
    struct cfi_bytes *program = &run->program;

    if (kind == 'r')
        return take_number(program, false, &operation->reg);
    if (kind == 'b')
        return take_block(program, &operation->block);
    if (kind >= '0' && kind <= '9') {
        const uint8_t *first = program->at;
        bool fits = skip(program, kind - '0');
        memcpy(&operation->number, first, program->at - first);
        return fits;
    }
    bool fits = take_number(program, kind == 'S', &operation->number);
    operation->number *= kind == 'u' ? 1 : run->common->data_unit;
    return fits;
}

static bool take_operation(struct cfi_run *run, struct operation *operation)
{
    uint8_t byte = *run->program.at++, code = byte & PRIMARY_MASK ?: byte, first = byte - code;

    *operation = (struct operation){code, first, code == DW_CFA_advance_loc ? first : 0, {}};
    for (const char *kind = operands[code]; kind && *kind; kind++)
        if (!take_operand(run, *kind, operation))
            return false;
    return operands[code];
}

static enum rule_kind cfa_kind_of(uint64_t reg)
{
    return reg == REG_STACK ? RULE_SP : reg == REG_FRAME ? RULE_FP : RULE_NONE;
}

// The start of an expression that adds an offset to a register.
static bool take_sum(struct cfi_bytes *expression, uint8_t reg, int64_t *offset)
{
    return take_byte(expression, DW_OP_breg0 + reg) &&
           take_number(expression, true, (uint64_t *)offset);
}

static enum rule_kind read_cfa_expression(struct cfi_bytes expression, int64_t *offset)
{
    enum rule_kind kind = RULE_NONE;

    if (take_sum(&expression, REG_FRAME, offset))
        kind = take_byte(&expression, DW_OP_deref) ? RULE_FP_LOADED : RULE_FP;
    else if (!take_sum(&expression, REG_STACK, offset))
        return RULE_NONE;
    else if (!take_byte(&expression, DW_OP_deref))
        kind = RULE_SP;
    else if (take_byte(&expression, DW_OP_plus_uconst) && take_byte(&expression, 8))
        kind = RULE_SP_LOADED;
    return expression.at == expression.end ? kind : RULE_NONE;
}

static struct cfi_place place_of(struct operation operation, struct cfi_place initial)
{
    struct cfi_place place = {SAVED_ELSEWHERE, 0};

    switch (operation.code) {
    case DW_CFA_offset:
    case DW_CFA_offset_extended:
    case DW_CFA_offset_extended_sf:
        return (struct cfi_place){SAVED_AT_CFA, (int64_t)operation.number};
    case DW_CFA_restore:
    case DW_CFA_restore_extended:
        return initial;
    case DW_CFA_undefined:
        return (struct cfi_place){SAVED_UNDEFINED, 0};
    case DW_CFA_same_value:
        return (struct cfi_place){SAVED_UNCHANGED, 0};
    case DW_CFA_expression:
        if (take_sum(&operation.block, REG_FRAME, &place.offset) &&
            operation.block.at == operation.block.end)
            place.kind = SAVED_AT_FP;
        return place;
    default:
        return place;
    }
}

static bool apply(struct cfi_run *run, const struct operation *operation)
{
    struct cfi_state *state = &run->state;

    switch (operation->code) {
    case DW_CFA_advance_loc:
    case DW_CFA_advance_loc1:
    case DW_CFA_advance_loc2:
    case DW_CFA_advance_loc4:
        run->start = run->end;
        return !ckd_add(&run->end, run->start, operation->number * run->common->code_unit);
    case DW_CFA_remember_state:
        if (run->depth == MOST_REMEMBERED_STATES)
            return false;
        run->remembered[run->depth++] = *state;
        break;
    case DW_CFA_restore_state:
        if (!run->depth)
            return false;
        *state = run->remembered[--run->depth];
        break;
    case DW_CFA_def_cfa:
    case DW_CFA_def_cfa_sf:
        state->cfa_kind = cfa_kind_of(operation->reg);
        [[fallthrough]];
    case DW_CFA_def_cfa_offset:
    case DW_CFA_def_cfa_offset_sf:
        state->cfa_offset = (int64_t)operation->number;
        break;
    case DW_CFA_def_cfa_register:
        // The offset in an expression means something else.
        if (state->cfa_kind == RULE_SP_LOADED || state->cfa_kind == RULE_FP_LOADED)
            return false;
        state->cfa_kind = cfa_kind_of(operation->reg);
        break;
    case DW_CFA_def_cfa_expression:
        state->cfa_kind = read_cfa_expression(operation->block, &state->cfa_offset);
        break;
    default:
        if (operation->reg == REG_FRAME)
            state->fp = place_of(*operation, run->common->initial.fp);
        else if (operation->reg == DWARF_RETURN_ADDRESS)
            state->return_address = place_of(*operation, run->common->initial.return_address);
    }
    return true;
}

static struct unwind_rule rule_of(const struct cfi_state *state)
{
    struct unwind_rule rule = {.cfa_offset = (int32_t)state->cfa_offset, .kind = state->cfa_kind};
    bool is_saved = state->fp.kind == SAVED_AT_CFA || state->fp.kind == SAVED_AT_FP;

    if (state->return_address.kind == SAVED_UNDEFINED)
        return (struct unwind_rule){.kind = RULE_ROOT};
    if (state->return_address.kind != SAVED_AT_CFA || state->return_address.offset != -8 ||
        rule.kind == RULE_NONE || rule.cfa_offset != state->cfa_offset)
        return (struct unwind_rule){.kind = RULE_NONE};
    if (is_saved && state->fp.offset == (int16_t)state->fp.offset) {
        rule.flags = state->fp.kind == SAVED_AT_CFA ? RULE_FP_SAVED : RULE_FP_AT_FP;
        rule.fp_offset = (int16_t)state->fp.offset;
    } else if (is_saved || state->fp.kind == SAVED_ELSEWHERE) {
        rule.flags = RULE_FP_LOST;
    }
    return rule;
}

void cfi_run_start(struct cfi_run *run, const struct cfi_common *common, struct cfi_bytes program,
                   uint64_t address)
{
    run->common = common;
    run->program = program;
    run->start = run->end = address;
    run->has_failed = false;
    run->state = common->initial;
    run->depth = 0;
}

struct unwind_rule cfi_run_to(struct cfi_run *run, uint64_t address)
{
    struct operation operation;

    while (run->end <= address && run->program.at < run->program.end && !run->has_failed)
        run->has_failed = !take_operation(run, &operation) || !apply(run, &operation);
    if (run->end <= address) {
        run->start = run->end;
        run->end = UINT64_MAX;
    }
    if (run->common->is_signal)
        return (struct unwind_rule){.kind = RULE_SIGNAL};
    return run->has_failed ? (struct unwind_rule){.kind = RULE_NONE} : rule_of(&run->state);
}

// 0 unless the encoding has a fixed size.
static unsigned pointer_bytes(uint8_t encoding)
{
    static const uint8_t sizes[16] = {[DW_EH_PE_absptr] = 8,
                                      [DW_EH_PE_udata4] = 4,
                                      [DW_EH_PE_sdata4] = 4,
                                      [DW_EH_PE_udata8] = 8,
                                      [DW_EH_PE_sdata8] = 8};
    return sizes[encoding % 16];
}

static bool has_usual_addresses(const Dwarf_CIE *cie)
{
    struct cfi_bytes data = {cie->augmentation_data,
                             cie->augmentation_data + cie->augmentation_data_size};
    bool is_usual = false;

    if (*cie->augmentation != 'z')
        return false;
    for (const char *letter = cie->augmentation + 1; *letter; letter++) {
        const uint8_t *encoding = data.at;
        if (*letter == 'S')
            continue;
        if (!skip(&data, 1))
            return false;
        if (*letter == 'R')
            is_usual = *encoding == (DW_EH_PE_pcrel | DW_EH_PE_sdata4);
        else if (*letter != 'L' && !(*letter == 'P' && pointer_bytes(*encoding) &&
                                     skip(&data, pointer_bytes(*encoding))))
            return false;
    }
    return is_usual;
}

static bool is_modest(struct cfi_bytes program)
{
    return program.at <= program.end && program.end - program.at <= MAX_PROGRAM_BYTES;
}

bool cfi_read_common(const Dwarf_CIE *cie, struct cfi_common *common)
{
    struct cfi_bytes program = {cie->initial_instructions, cie->initial_instructions_end};
    struct cfi_run run;

    if (!has_usual_addresses(cie) || !is_modest(program) ||
        cie->return_address_register != DWARF_RETURN_ADDRESS)
        return false;
    *common = (struct cfi_common){.code_unit = cie->code_alignment_factor,
                                  .data_unit = cie->data_alignment_factor,
                                  .is_signal = strchr(cie->augmentation, 'S')};
    cfi_run_start(&run, common, program, 0);
    cfi_run_to(&run, 0);
    common->initial = run.state;
    return !run.has_failed;
}

bool cfi_find_program(const Dwarf_FDE *fde, struct cfi_bytes *program)
{
    *program = (struct cfi_bytes){fde->start, fde->end};
    return is_modest(*program) && skip(program, 2 * sizeof(int32_t)) &&
           take_block(program, &(struct cfi_bytes){});
}
