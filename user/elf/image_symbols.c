// The symbol tables, and the search by name.
#include "elf/image_parts.h"

#include "base/text.h"

static void read_symbols(Image *image, const char *table, bool exported)
{
    GElf_Shdr header;
    GElf_Sym entry;
    Elf_Data *data = image_section_data(image, table, &header);

    for (int i = 1; data && gelf_getsym(data, i, &entry); i++) {
        int type = GELF_ST_TYPE(entry.st_info);
        struct symbol symbol = {
            .name = image_string_at(image, header.sh_link, entry.st_name),
            .address = entry.st_value,
            .size = entry.st_size,
            .value_at = exported
                            ? header.sh_addr + i * sizeof(Elf64_Sym) + offsetof(Elf64_Sym, st_value)
                            : 0,
            .defined = entry.st_shndx != SHN_UNDEF,
            .exported = exported,
            .is_function = type == STT_FUNC,
        };
        if (symbol.name && *symbol.name && type != STT_FILE && type != STT_TLS)
            g_array_append_val(image->symbols, symbol);
    }
}

const GArray *image_symbols(Image *image)
{
    if (!image->symbols) {
        image->symbols = g_array_new(false, false, sizeof(struct symbol));
        read_symbols(image, ".dynsym", true);
        read_symbols(image, ".symtab", false);
    }
    return image->symbols;
}

static const struct symbol *find_symbol(Image *image, const char *name, bool defined)
{
    GHashTable **index = &image->by_name[defined];

    if (!*index) {
        const GArray *symbols = image_symbols(image);
        *index = g_hash_table_new(text_hash, g_str_equal);
        // Backwards, so that the first of a name is the one that stays.
        for (unsigned i = symbols->len; i--;) {
            struct symbol *symbol = &g_array_index(symbols, struct symbol, i);
            if (symbol->defined == defined && may_be_sought(symbol->name))
                g_hash_table_insert(*index, (void *)symbol->name, symbol);
        }
    }
    return may_be_sought(name) ? g_hash_table_lookup(*index, name) : nullptr;
}

const struct symbol *image_find(Image *image, const char *name)
{
    return find_symbol(image, name, true);
}

bool image_imports(Image *image, const char *name)
{
    return find_symbol(image, name, false);
}
