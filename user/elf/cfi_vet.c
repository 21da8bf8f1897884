#include "elf/cfi_vet.h"

#include <dwarf.h>
#include <glib.h>

#define MAX_PROGRAM_BYTES (256 << 10)
#define MAX_REGISTER 255
#define MAX_EXPRESSION_BYTES 255
#define MAX_REMEMBERED 256
#define MAX_NUMBER_BYTES 10
#define PRIMARY_MASK 0xc0 // an opcode with any of these bits holds its first operand

// A letter for each operand: a register, a number, a block, or a digit for so many bytes.
static const char *const operands[] = {
    [DW_CFA_nop] = "",
    [DW_CFA_set_loc] = "4",
    [DW_CFA_advance_loc] = "",
    [DW_CFA_advance_loc1] = "1",
    [DW_CFA_advance_loc2] = "2",
    [DW_CFA_advance_loc4] = "4",
    [DW_CFA_offset] = "n",
    [DW_CFA_offset_extended] = "rn",
    [DW_CFA_offset_extended_sf] = "rn",
    [DW_CFA_restore] = "",
    [DW_CFA_restore_extended] = "r",
    [DW_CFA_undefined] = "r",
    [DW_CFA_same_value] = "r",
    [DW_CFA_register] = "rr",
    [DW_CFA_remember_state] = "",
    [DW_CFA_restore_state] = "",
    [DW_CFA_def_cfa] = "rn",
    [DW_CFA_def_cfa_sf] = "rn",
    [DW_CFA_def_cfa_register] = "r",
    [DW_CFA_def_cfa_offset] = "n",
    [DW_CFA_def_cfa_offset_sf] = "n",
    [DW_CFA_def_cfa_expression] = "b",
    [DW_CFA_expression] = "rb",
    [DW_CFA_val_expression] = "rb",
    [DW_CFA_val_offset] = "rn",
    [DW_CFA_val_offset_sf] = "rn",
    [DW_CFA_GNU_args_size] = "n",
    [DW_CFA_GNU_negative_offset_extended] = "rn",
};

struct cursor {
    const uint8_t *at, *end;
};

static bool skip(struct cursor *cursor, uint64_t bytes)
{
    bool fits = bytes <= (uint64_t)(cursor->end - cursor->at);
    cursor->at += fits ? bytes : 0;
    return fits;
}

static bool take_number(struct cursor *cursor, uint64_t *number)
{
    *number = 0;
    for (int i = 0; i < MAX_NUMBER_BYTES && cursor->at < cursor->end; i++) {
        *number |= (uint64_t)(*cursor->at & 0x7f) << 7 * i;
        if (!(*cursor->at++ & 0x80))
            return true;
    }
    return false;
}

static bool take_operand(struct cursor *cursor, char kind)
{
    uint64_t number;

    if (g_ascii_isdigit(kind))
        return skip(cursor, kind - '0');
    if (!take_number(cursor, &number))
        return false;
    if (kind == 'b')
        return number <= MAX_EXPRESSION_BYTES && skip(cursor, number);
    return kind == 'n' || number <= MAX_REGISTER;
}

static bool is_modest(struct cursor program)
{
    int remembered = 0;

    if (program.at > program.end || program.end - program.at > MAX_PROGRAM_BYTES)
        return false;
    while (program.at < program.end) {
        uint8_t byte = *program.at++, opcode = byte & PRIMARY_MASK ?: byte;
        remembered += (opcode == DW_CFA_remember_state) - (opcode == DW_CFA_restore_state);
        if (!operands[opcode] || remembered > MAX_REMEMBERED)
            return false;
        for (const char *kind = operands[opcode]; *kind; kind++)
            if (!take_operand(&program, *kind))
                return false;
    }
    return true;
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
    struct cursor data = {cie->augmentation_data,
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

bool cfi_vet_cie(const Dwarf_CIE *cie)
{
    return has_usual_addresses(cie) &&
           is_modest((struct cursor){cie->initial_instructions, cie->initial_instructions_end});
}

bool cfi_vet_fde(const Dwarf_FDE *fde)
{
    struct cursor rest = {fde->start, fde->end};
    return skip(&rest, 2 * sizeof(int32_t)) && take_operand(&rest, 'b') && is_modest(rest);
}
