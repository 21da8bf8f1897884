#include "elf/cfi.h"

#include "base/scope.h"
#include "elf/cfi_vet.h"
#include "include/x86.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <stdlib.h>
#include <string.h>

struct cfi {
    Dwarf_CFI *dwarf;
    GArray *functions;
};

static int compare_ranges(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return COMPARE(a->start, b->start);
}

static void add_function(Cfi *cfi, const Dwarf_FDE *fde, uint64_t address)
{
    int32_t words[2];

    memcpy(words, fde->start, sizeof(words));
    struct range range = {address + words[0], address + words[0] + words[1]};
    if (words[1] > 0)
        g_array_append_val(cfi->functions, range);
}

// libdw cannot list its entries' ranges. It shares `data`, in which an unsound FDE is made into one
// whose CIE would lie before the section, and so is passed over.
static void read_functions(Cfi *cfi, Elf *elf, Elf_Data *data, uint64_t section_address)
{
    const unsigned char *ident = (const unsigned char *)elf_getident(elf, NULL);
    g_autoptr(GHashTable) sound_cies = g_hash_table_new(NULL, NULL);
    uint8_t *bytes = data->d_buf;
    Dwarf_CFI_Entry entry;

    // Like libdw, it goes on past an invalid entry whose length is known.
    for (Dwarf_Off at = UINT64_MAX, next = 0; next != at && next != UINT64_MAX;) {
        at = next;
        if (dwarf_next_cfi(ident, data, true, at, &next, &entry))
            continue;
        if (dwarf_cfi_cie_p(&entry)) {
            if (cfi_vet_cie(&entry.cie))
                g_hash_table_add(sound_cies, GSIZE_TO_POINTER(at));
        } else if (g_hash_table_contains(sound_cies, GSIZE_TO_POINTER(entry.fde.CIE_pointer)) &&
                   cfi_vet_fde(&entry.fde)) {
            add_function(cfi, &entry.fde, section_address + (entry.fde.start - bytes));
        } else {
            memset(bytes + (entry.fde.start - bytes) - sizeof(uint32_t), 0xff, sizeof(uint32_t));
        }
    }
    g_array_sort(cfi->functions, compare_ranges);
}

// libdw would read an index of any size, and follow it to bytes that have not been vetted.
static bool hide_index(const Image *image)
{
    GElf_Shdr header;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(image_elf(image), section));) {
        if (!gelf_getshdr(section, &header) ||
            g_strcmp0(image_section_name(image, &header), ".eh_frame_hdr") != 0)
            continue;
        header.sh_name += strlen(".eh_frame_hdr");
        if (!gelf_update_shdr(section, &header))
            return false;
    }
    return true;
}

Cfi *cfi_open(const Image *image)
{
    Cfi *cfi = g_new0(Cfi, 1);
    GElf_Shdr header;
    Elf_Scn *section = image_section(image, ".eh_frame", &header);
    Elf_Data *data = section ? elf_rawdata(section, NULL) : NULL;

    cfi->functions = g_array_new(false, false, sizeof(struct range));
    if (data && data->d_buf && hide_index(image)) {
        read_functions(cfi, image_elf(image), data, header.sh_addr);
        cfi->dwarf = dwarf_getcfi_elf(image_elf(image));
    }
    return cfi;
}

void cfi_free(Cfi *cfi)
{
    if (!cfi)
        return;
    if (cfi->dwarf)
        dwarf_cfi_end(cfi->dwarf);
    g_array_unref(cfi->functions);
    g_free(cfi);
}

const GArray *cfi_functions(const Cfi *cfi)
{
    return cfi->functions;
}

static int compare_address_to_range(const void *key, const void *element)
{
    const uint64_t *address = key;
    const struct range *range = element;
    return *address < range->start ? -1 : *address >= range->end;
}

const struct range *cfi_function_at(const Cfi *cfi, uint64_t address)
{
    if (!cfi->functions->len)
        return NULL;
    return bsearch(&address, cfi->functions->data, cfi->functions->len, sizeof(struct range),
                   compare_address_to_range);
}

static void read_cfa(Dwarf_Frame *frame, struct unwind_rule *rule)
{
    Dwarf_Op *ops;
    size_t count;
    if (dwarf_frame_cfa(frame, &ops, &count) || !count)
        return;

    bool numbered = ops[0].atom == DW_OP_bregx;
    uint64_t base = numbered ? ops[0].number : (uint64_t)ops[0].atom - DW_OP_breg0;
    int64_t offset = (int64_t)(numbered ? ops[0].number2 : ops[0].number);
    bool loaded = count > 1 && ops[1].atom == DW_OP_deref;
    rule->cfa_offset = (int32_t)offset;
    if (rule->cfa_offset != offset)
        return;
    if (count == 1 && base == REG_STACK)
        rule->kind = RULE_SP;
    else if (count == 1 && base == REG_FRAME)
        rule->kind = RULE_FP;
    else if (count == 2 && loaded && base == REG_FRAME)
        rule->kind = RULE_FP_LOADED;
    else if (count == 3 && loaded && base == REG_STACK && ops[2].atom == DW_OP_plus_uconst &&
             ops[2].number == 8)
        rule->kind = RULE_SP_LOADED;
}

enum saved {
    SAVED_UNDEFINED,
    SAVED_UNCHANGED,
    SAVED_AT_CFA,
    SAVED_AT_FP,
    SAVED_ELSEWHERE,
};

static enum saved read_register(Dwarf_Frame *frame, int number, int64_t *offset)
{
    Dwarf_Op storage[3], *ops;
    size_t count;

    if (dwarf_frame_register(frame, number, storage, &ops, &count))
        return SAVED_ELSEWHERE;
    if (!count)
        return ops ? SAVED_UNDEFINED : SAVED_UNCHANGED;
    const Dwarf_Op *last = &ops[count - 1];
    *offset = (int64_t)last->number;
    if (count > 2 || (count == 2 && ops[0].atom != DW_OP_call_frame_cfa) ||
        *offset != (int16_t)*offset)
        return SAVED_ELSEWHERE;
    if (last->atom == DW_OP_plus_uconst)
        return SAVED_AT_CFA;
    return last->atom == DW_OP_breg0 + REG_FRAME ? SAVED_AT_FP : SAVED_ELSEWHERE;
}

struct unwind_rule cfi_rule_at(Cfi *cfi, uint64_t address, uint64_t *end)
{
    static const uint8_t fp_flags[] = {[SAVED_AT_CFA] = RULE_FP_SAVED,
                                       [SAVED_AT_FP] = RULE_FP_AT_FP,
                                       [SAVED_ELSEWHERE] = RULE_FP_LOST};
    struct unwind_rule rule = {0};
    g_autofree Dwarf_Frame *frame = NULL;
    bool is_signal;
    int64_t offset = 0;

    *end = 0;
    if (!cfi->dwarf || dwarf_cfi_addrframe(cfi->dwarf, address, &frame) ||
        dwarf_frame_info(frame, NULL, end, &is_signal) != DWARF_RETURN_ADDRESS)
        return rule;
    if (is_signal)
        return (struct unwind_rule){.kind = RULE_SIGNAL};
    enum saved return_address = read_register(frame, DWARF_RETURN_ADDRESS, &offset);
    if (return_address == SAVED_UNDEFINED)
        return (struct unwind_rule){.kind = RULE_ROOT};
    if (return_address != SAVED_AT_CFA || offset != -8)
        return rule;

    read_cfa(frame, &rule);
    rule.flags = fp_flags[read_register(frame, REG_FRAME, &offset)];
    if (rule.flags & (RULE_FP_SAVED | RULE_FP_AT_FP))
        rule.fp_offset = (int16_t)offset;
    return rule;
}
