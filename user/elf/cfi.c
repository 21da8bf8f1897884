#include "elf/cfi.h"

#include "base/scope.h"
#include "elf/cfi_program.h"

#include <stdlib.h>
#include <string.h>

#define MOST_COMMONS 4096
#define V8_VERSION_FUNCTION "_ZN2v82V810GetVersionEv"
#define LEAST_V8_BUILTINS (512 << 10)

struct entry {
    struct range range;
    const struct cfi_common *common;
    struct cfi_bytes program;
};

struct cfi {
    GHashTable *commons; // by their offsets
    GArray *entries;
    GArray *functions; // the range of each entry
    const struct range *running;
    struct cfi_run run;
};

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return COMPARE(a->range.start, b->range.start);
}

static void add_entry(Cfi *cfi, const Dwarf_FDE *fde, uint64_t address)
{
    struct entry entry = {
        .common = g_hash_table_lookup(cfi->commons, GSIZE_TO_POINTER(fde->CIE_pointer))};
    int32_t words[2];

    if (!entry.common || !cfi_find_program(fde, &entry.program))
        return;
    memcpy(words, fde->start, sizeof(words));
    entry.range = (struct range){address + words[0], address + words[0] + words[1]};
    if (words[1] > 0 && entry.range.start < entry.range.end)
        g_array_append_val(cfi->entries, entry);
}

static void read_entries(Cfi *cfi, Elf *elf, Elf_Data *data, uint64_t section_address)
{
    const unsigned char *ident = (const unsigned char *)elf_getident(elf, nullptr);
    struct cfi_common common;
    Dwarf_CFI_Entry entry;

    // It goes on past an invalid entry whose length is known.
    for (Dwarf_Off at = UINT64_MAX, next = 0; next != at && next != UINT64_MAX;) {
        at = next;
        if (dwarf_next_cfi(ident, data, true, at, &next, &entry))
            continue;
        if (!dwarf_cfi_cie_p(&entry))
            add_entry(cfi, &entry.fde,
                      section_address + (entry.fde.start - (uint8_t *)data->d_buf));
        else if (g_hash_table_size(cfi->commons) < MOST_COMMONS &&
                 cfi_read_common(&entry.cie, &common))
            g_hash_table_insert(cfi->commons, GSIZE_TO_POINTER(at),
                                g_memdup2(&common, sizeof(common)));
    }
    g_array_sort(cfi->entries, compare_entries);
}

// V8's built-in functions are generated code that was saved in the file. They lie together with no
// CFI, and keep frame pointers in ways that cannot be inferred.
static void add_v8_builtins(Cfi *cfi, Image *image)
{
    static const struct cfi_common framed = {
        .initial = {RULE_FP, 16, {SAVED_AT_CFA, -16}, {SAVED_AT_CFA, -8}}};
    const struct entry *all = (void *)cfi->entries->data;

    for (unsigned i = 1; i < cfi->entries->len; i++) {
        struct entry gap = {{all[i - 1].range.end, all[i].range.start}, &framed, {}};
        if (gap.range.end > gap.range.start + LEAST_V8_BUILTINS &&
            image_find(image, V8_VERSION_FUNCTION)) {
            g_array_insert_val(cfi->entries, i, gap);
            return;
        }
    }
}

// Of entries that overlap only the first stays, so that a pass over the code runs each once.
static void list_functions(Cfi *cfi)
{
    struct entry *kept = (void *)cfi->entries->data;
    uint64_t reached = 0;

    array_each(struct entry, entry, cfi->entries) {
        if (entry->range.start < reached)
            continue;
        reached = entry->range.end;
        g_array_append_val(cfi->functions, entry->range);
        *kept++ = *entry;
    }
}

Cfi *cfi_open(Image *image)
{
    Cfi *cfi = g_new0(Cfi, 1);
    GElf_Shdr header;
    Elf_Scn *section = image_section(image, ".eh_frame", &header);
    Elf_Data *data = section ? elf_rawdata(section, nullptr) : nullptr;

    cfi->commons = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
    cfi->entries = g_array_new(false, false, sizeof(struct entry));
    cfi->functions = g_array_new(false, false, sizeof(struct range));
    if (data && data->d_buf)
        read_entries(cfi, image_elf(image), data, header.sh_addr);
    add_v8_builtins(cfi, image);
    list_functions(cfi);
    return cfi;
}

void cfi_free(Cfi *cfi)
{
    if (!cfi)
        return;
    g_hash_table_unref(cfi->commons);
    g_array_unref(cfi->entries);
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
        return nullptr;
    return bsearch(&address, cfi->functions->data, cfi->functions->len, sizeof(struct range),
                   compare_address_to_range);
}

struct unwind_rule cfi_rule_at(Cfi *cfi, uint64_t address, uint64_t *end)
{
    if (!cfi->running || address < cfi->run.start || address >= cfi->running->end) {
        cfi->running = cfi_function_at(cfi, address);
        *end = 0;
        if (!cfi->running)
            return (struct unwind_rule){.kind = RULE_NONE};
        const struct entry *entry = &g_array_index(
            cfi->entries, struct entry, cfi->running - (struct range *)cfi->functions->data);
        cfi_run_start(&cfi->run, entry->common, entry->program, entry->range.start);
    }
    struct unwind_rule rule = cfi_run_to(&cfi->run, address);
    *end = MIN(cfi->run.end, cfi->running->end);
    return rule;
}
