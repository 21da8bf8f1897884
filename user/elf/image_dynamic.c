// What the loader reads: relocations and dynamic tags.
#include "elf/image_parts.h"

#include "base/scope.h"

#define MAX_DYNAMIC_TAGS 4096
#define MAX_STRING_BYTES (64 << 10)

struct relocation {
    uint64_t address;
    uint64_t target; // 0 if it lies in another file
    uint32_t symbol; // whose very address it gets, or 0
    bool is_got;
};

static int compare_relocations(const void *left, const void *right)
{
    const struct relocation *a = left, *b = right;
    return COMPARE(a->address, b->address);
}

static void read_relocations(Image *image, const char *table)
{
    GElf_Shdr header;
    GElf_Rela entry;
    Elf_Data *symbols = image_section_data(image, ".dynsym", &header);
    Elf_Data *data = image_section_data(image, table, &header);

    for (int i = 0; data && gelf_getrela(data, i, &entry); i++) {
        uint64_t type = GELF_R_TYPE(entry.r_info);
        struct relocation relocation = {
            .address = entry.r_offset,
            .is_got = type == R_X86_64_GLOB_DAT || type == R_X86_64_JUMP_SLOT,
        };
        GElf_Sym symbol;
        if (relocation.is_got || (type == R_X86_64_64 && !entry.r_addend))
            relocation.symbol = GELF_R_SYM(entry.r_info);
        if (type == R_X86_64_RELATIVE)
            relocation.target = entry.r_addend;
        else if ((relocation.is_got || type == R_X86_64_64) && symbols &&
                 gelf_getsym(symbols, (int)GELF_R_SYM(entry.r_info), &symbol) &&
                 symbol.st_shndx != SHN_UNDEF && GELF_ST_TYPE(symbol.st_info) != STT_GNU_IFUNC)
            relocation.target = symbol.st_value + entry.r_addend;
        g_array_append_val(image->relocations, relocation);
    }
}

static GArray *relocations_of(Image *image)
{
    if (!image->relocations) {
        image->relocations = g_array_new(false, false, sizeof(struct relocation));
        read_relocations(image, ".rela.dyn");
        read_relocations(image, ".rela.plt");
        g_array_sort(image->relocations, compare_relocations);
    }
    return image->relocations;
}

GArray *image_references(Image *image, bool (*is_wanted)(const char *name))
{
    GArray *references = g_array_new(false, false, sizeof(struct reference));
    GElf_Shdr header;
    GElf_Sym symbol;
    Elf_Data *symbols = image_section_data(image, ".dynsym", &header);

    array_each(struct relocation, relocation, relocations_of(image)) {
        if (!relocation->symbol || !gelf_getsym(symbols, (int)relocation->symbol, &symbol))
            continue;
        struct reference found = {relocation->address,
                                  image_string_at(image, header.sh_link, symbol.st_name)};
        if (may_be_sought(found.name) && is_wanted(found.name))
            g_array_append_val(references, found);
    }
    return references;
}

static const struct relocation *relocation_at(Image *image, uint64_t address)
{
    unsigned index;
    struct relocation wanted = {.address = address};
    return g_array_binary_search(relocations_of(image), &wanted, compare_relocations, &index)
               ? &g_array_index(image->relocations, struct relocation, index)
               : nullptr;
}

bool image_pointer(Image *image, uint64_t address, uint64_t *target)
{
    const struct relocation *relocation = relocation_at(image, address);
    if (relocation)
        *target = relocation->target;
    else if (image_read(image, address, target, sizeof(*target)) != sizeof(*target))
        return false;
    return *target != 0;
}

bool image_got_slot(Image *image, uint64_t address, uint64_t *target)
{
    const struct relocation *relocation = relocation_at(image, address);
    return relocation && relocation->is_got && image_pointer(image, address, target);
}

GPtrArray *image_dynamic_strings(const Image *image, int64_t tag)
{
    GPtrArray *strings = g_ptr_array_new();
    size_t room = MAX_STRING_BYTES;
    GElf_Shdr header;
    GElf_Dyn entry;
    Elf_Data *data = image_section_data(image, ".dynamic", &header);

    for (int i = 0; data && i < MAX_DYNAMIC_TAGS && gelf_getdyn(data, i, &entry); i++) {
        const char *value =
            entry.d_tag == tag ? image_string_at(image, header.sh_link, entry.d_un.d_val) : nullptr;
        size_t length = value ? strnlen(value, room) : room;
        if (length < room) {
            g_ptr_array_add(strings, (void *)value);
            room -= length;
        }
    }
    return strings;
}

uint64_t image_dynamic_slot(const Image *image, int64_t tag)
{
    GElf_Shdr header;
    GElf_Dyn entry;
    Elf_Data *data = image_section_data(image, ".dynamic", &header);

    for (int i = 0; data && i < MAX_DYNAMIC_TAGS && gelf_getdyn(data, i, &entry); i++)
        if (entry.d_tag == tag)
            return header.sh_addr + i * sizeof(Elf64_Dyn) + offsetof(Elf64_Dyn, d_un);
    return 0;
}
