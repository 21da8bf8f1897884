#include "elf/image.h"

#include "base/scope.h"

#include <string.h>

#define MAX_SEGMENTS 256
#define MAX_SECTIONS 65536
#define MAX_CODE_BYTES (1ULL << 31) // all that a relative jump can span
#define MAX_DYNAMIC_TAGS 4096
#define MAX_INTERNED_BYTES (64 << 10)
#define MAX_NOTE_BYTES (1 << 20)
#define MIN_ID_BYTES 2
#define MAX_ID_BYTES 64

struct relocation {
    uint64_t address;
    uint64_t target; // 0 if it lies in another file
    uint32_t symbol; // whose very address it gets, or 0
    bool is_got;
};

struct image {
    int fd;
    Elf *elf;
    uint64_t entry;
    GArray *segments; // GElf_Phdr
    GArray *code;
    GArray *symbols;
    GHashTable *by_name[2]; // those that it imports, and those that it defines
    GArray *relocations;
};

Image *image_open(int fd, GError **error)
{
    g_autoptr(Image) image = g_new0(Image, 1);
    GElf_Ehdr header;
    size_t segments, sections;

    elf_version(EV_CURRENT);
    image->fd = fd;
    image->segments = g_array_new(false, false, sizeof(GElf_Phdr));
    image->code = g_array_new(false, false, sizeof(struct range));
    // libelf allocates for every section at once, and a count of 0 means "see elsewhere".
    Elf64_Ehdr raw;
    if (pread(fd, &raw, sizeof(raw), 0) == sizeof(raw) && !memcmp(raw.e_ident, ELFMAG, SELFMAG) &&
        (raw.e_ident[EI_CLASS] != ELFCLASS64 || raw.e_shnum || !raw.e_shoff))
        image->elf = elf_begin(fd, ELF_C_READ, NULL);
    if (!image->elf || !gelf_getehdr(image->elf, &header) ||
        elf_getphdrnum(image->elf, &segments) || elf_getshdrnum(image->elf, &sections) ||
        segments > MAX_SEGMENTS || sections > MAX_SECTIONS)
        return (void)fail(error, "not a valid ELF file"), NULL;
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64)
        return (void)fail(error, "a 32-bit or foreign program"), NULL;

    uint64_t room = MAX_CODE_BYTES;
    image->entry = header.e_entry;
    for (int i = 0; i < (int)segments; i++) {
        GElf_Phdr segment;
        if (!gelf_getphdr(image->elf, i, &segment) || segment.p_type != PT_LOAD ||
            segment.p_vaddr + segment.p_filesz < segment.p_vaddr)
            continue;
        g_array_append_val(image->segments, segment);
        struct range range = {segment.p_vaddr, segment.p_vaddr + MIN(segment.p_filesz, room)};
        if (segment.p_flags & PF_X) {
            g_array_append_val(image->code, range);
            room -= range.end - range.start;
        }
    }
    return g_steal_pointer(&image);
}

void image_free(Image *image)
{
    if (!image)
        return;
    g_array_unref(image->segments);
    g_array_unref(image->code);
    g_clear_pointer(&image->symbols, g_array_unref);
    for (size_t i = 0; i < G_N_ELEMENTS(image->by_name); i++)
        g_clear_pointer(&image->by_name[i], g_hash_table_unref);
    g_clear_pointer(&image->relocations, g_array_unref);
    elf_end(image->elf);
    g_free(image);
}

Elf *image_elf(const Image *image)
{
    return image->elf;
}

uint64_t image_entry(const Image *image)
{
    return image->entry;
}

const GArray *image_code_ranges(const Image *image)
{
    return image->code;
}

static bool is_bounded(Elf_Scn *section, GElf_Shdr *header)
{
    return section && gelf_getshdr(section, header) && header->sh_size <= MAX_TABLE_BYTES &&
           !(header->sh_flags & SHF_COMPRESSED);
}

static const char *string_at(const Image *image, size_t table, size_t offset)
{
    GElf_Shdr header;
    Elf_Scn *section = elf_getscn(image->elf, table);
    Elf_Data *data = is_bounded(section, &header) && header.sh_type == SHT_STRTAB
                         ? elf_rawdata(section, NULL)
                         : NULL;

    if (!data || !data->d_buf || offset >= data->d_size)
        return NULL;
    // libdw shares the table, and would otherwise search all of it for the end of each string.
    ((char *)data->d_buf)[data->d_size - 1] = '\0';
    return (char *)data->d_buf + offset;
}

static bool may_be_sought(const char *name)
{
    return name && strnlen(name, MAX_SOUGHT_NAME) < MAX_SOUGHT_NAME;
}

const char *image_section_name(const Image *image, const GElf_Shdr *header)
{
    size_t names;
    return elf_getshdrstrndx(image->elf, &names) ? NULL : string_at(image, names, header->sh_name);
}

Elf_Scn *image_section(const Image *image, const char *name, GElf_Shdr *header)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(image->elf, section));)
        if (gelf_getshdr(section, header) && !g_strcmp0(image_section_name(image, header), name))
            return is_bounded(section, header) ? section : NULL;
    return NULL;
}

static Elf_Data *section_data(const Image *image, const char *name, GElf_Shdr *header)
{
    Elf_Scn *section = image_section(image, name, header);
    return section ? elf_getdata(section, NULL) : NULL;
}

char *image_spell_id(const void *bytes, size_t length)
{
    if (length < MIN_ID_BYTES || length > MAX_ID_BYTES)
        return NULL;
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < length; i++)
        g_string_append_printf(text, "%02x", ((const uint8_t *)bytes)[i]);
    return g_string_free(text, false);
}

// libdw's own search would read notes of any size.
char *image_build_id(const Image *image)
{
    size_t room = MAX_NOTE_BYTES, name, id;
    GElf_Shdr header;
    GElf_Nhdr note;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(image->elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_NOTE || header.sh_size > room)
            continue;
        room -= header.sh_size;
        Elf_Data *data = elf_getdata(section, NULL);
        for (size_t at = 0; data && (at = gelf_getnote(data, at, &note, &name, &id));)
            if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof(ELF_NOTE_GNU) &&
                !memcmp((char *)data->d_buf + name, ELF_NOTE_GNU, sizeof(ELF_NOTE_GNU)))
                return image_spell_id((char *)data->d_buf + id, note.n_descsz);
    }
    return NULL;
}

static const GElf_Phdr *segment_at(const Image *image, uint64_t address)
{
    array_each(GElf_Phdr, segment, image->segments)
        if (address - segment->p_vaddr < segment->p_filesz)
            return segment;
    return NULL;
}

bool image_offset_of(const Image *image, uint64_t address, uint64_t *offset)
{
    const GElf_Phdr *segment = segment_at(image, address);
    if (segment)
        *offset = address - segment->p_vaddr + segment->p_offset;
    return segment;
}

bool image_address_of(const Image *image, uint64_t offset, uint64_t *address)
{
    array_each(GElf_Phdr, segment, image->segments) {
        if (offset - segment->p_offset < segment->p_filesz) {
            *address = offset - segment->p_offset + segment->p_vaddr;
            return true;
        }
    }
    return false;
}

size_t image_read(const Image *image, uint64_t address, void *buffer, size_t length)
{
    const GElf_Phdr *segment = segment_at(image, address);
    if (!segment)
        return 0;
    uint64_t into = address - segment->p_vaddr;
    ssize_t got = pread(image->fd, buffer, MIN(length, segment->p_filesz - into),
                        (off_t)(segment->p_offset + into));
    return MAX(got, 0);
}

static void read_symbols(Image *image, const char *table, bool exported)
{
    GElf_Shdr header;
    GElf_Sym entry;
    Elf_Data *data = section_data(image, table, &header);

    for (int i = 1; data && gelf_getsym(data, i, &entry); i++) {
        int type = GELF_ST_TYPE(entry.st_info);
        struct symbol symbol = {
            .name = string_at(image, header.sh_link, entry.st_name),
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

// With a secret factor, since a file could be full of names that collide under a known one.
static unsigned hash_name(const void *name)
{
    static gsize factor;
    uint64_t hash = 0;

    if (g_once_init_enter(&factor))
        g_once_init_leave(&factor, (gsize)g_random_int() << 32 | g_random_int() | 1);
    for (const uint8_t *at = name; *at; at++)
        hash = (hash + *at) * factor;
    return hash >> 32;
}

static const struct symbol *find_symbol(Image *image, const char *name, bool defined)
{
    GHashTable **index = &image->by_name[defined];

    if (!*index) {
        const GArray *symbols = image_symbols(image);
        *index = g_hash_table_new(hash_name, g_str_equal);
        // Backwards, so that the first of a name is the one that stays.
        for (unsigned i = symbols->len; i--;) {
            struct symbol *symbol = &g_array_index(symbols, struct symbol, i);
            if (symbol->defined == defined && may_be_sought(symbol->name))
                g_hash_table_insert(*index, (void *)symbol->name, symbol);
        }
    }
    return may_be_sought(name) ? g_hash_table_lookup(*index, name) : NULL;
}

const struct symbol *image_find(Image *image, const char *name)
{
    return find_symbol(image, name, true);
}

bool image_imports(Image *image, const char *name)
{
    return find_symbol(image, name, false);
}

static int compare_relocations(const void *left, const void *right)
{
    const struct relocation *a = left, *b = right;
    return COMPARE(a->address, b->address);
}

static void read_relocations(Image *image, const char *table)
{
    GElf_Shdr header;
    GElf_Rela entry;
    Elf_Data *symbols = section_data(image, ".dynsym", &header);
    Elf_Data *data = section_data(image, table, &header);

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
    Elf_Data *symbols = section_data(image, ".dynsym", &header);

    array_each(struct relocation, relocation, relocations_of(image)) {
        if (!relocation->symbol || !gelf_getsym(symbols, (int)relocation->symbol, &symbol))
            continue;
        struct reference found = {relocation->address,
                                  string_at(image, header.sh_link, symbol.st_name)};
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
               : NULL;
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
    size_t room = MAX_INTERNED_BYTES;
    GElf_Shdr header;
    GElf_Dyn entry;
    Elf_Data *data = section_data(image, ".dynamic", &header);

    for (int i = 0; data && i < MAX_DYNAMIC_TAGS && gelf_getdyn(data, i, &entry); i++) {
        const char *value =
            entry.d_tag == tag ? string_at(image, header.sh_link, entry.d_un.d_val) : NULL;
        size_t length = value ? strnlen(value, room) : room;
        if (length < room) {
            g_ptr_array_add(strings, (void *)g_intern_string(value));
            room -= length;
        }
    }
    return strings;
}

uint64_t image_dynamic_slot(const Image *image, int64_t tag)
{
    GElf_Shdr header;
    GElf_Dyn entry;
    Elf_Data *data = section_data(image, ".dynamic", &header);

    for (int i = 0; data && i < MAX_DYNAMIC_TAGS && gelf_getdyn(data, i, &entry); i++)
        if (entry.d_tag == tag)
            return header.sh_addr + i * sizeof(Elf64_Dyn) + offsetof(Elf64_Dyn, d_un);
    return 0;
}
