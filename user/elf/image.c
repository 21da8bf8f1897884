#include "elf/image_parts.h"

#include "base/scope.h"
#include "elf/substance.h"

#define MAX_SEGMENTS 256
#define MAX_SECTIONS 65536
#define MAX_CODE_BYTES (1ULL << 31) // all that a relative jump can span
#define MAX_PACKING 16              // glibc's DWARF packs about three times
#define MAX_NOTE_BYTES (1 << 20)
#define MIN_ID_BYTES 2
#define MAX_ID_BYTES 64

// The sections that may have been read.
struct admitted {
    uint64_t bytes;
    bool by_index[];
};

Image *image_open(int fd, GError **error)
{
    g_autoptr(Image) image = g_new0(Image, 1);
    Elf64_Ehdr raw;
    size_t segments, sections;

    elf_version(EV_CURRENT);
    image->fd = fd;
    image->segments = g_array_new(false, false, sizeof(GElf_Phdr));
    image->code = g_array_new(false, false, sizeof(struct range));
    bool is_elf =
        pread(fd, &raw, sizeof(raw), 0) == sizeof(raw) && !memcmp(raw.e_ident, ELFMAG, SELFMAG);
    if (is_elf && (raw.e_ident[EI_CLASS] != ELFCLASS64 || raw.e_ident[EI_DATA] != ELFDATA2LSB ||
                   raw.e_machine != EM_X86_64))
        return (void)fail(error, "a 32-bit or foreign program"), nullptr;
    // libelf allocates for every section at once, and a count of 0 means "see elsewhere".
    if (is_elf && (raw.e_shnum || !raw.e_shoff))
        image->elf = elf_begin(fd, ELF_C_READ, nullptr);
    if (!image->elf || elf_getphdrnum(image->elf, &segments) ||
        elf_getshdrnum(image->elf, &sections) || segments > MAX_SEGMENTS || sections > MAX_SECTIONS)
        return (void)fail(error, "not a valid ELF file"), nullptr;

    image->entry = raw.e_entry;
    image->substance = substance_of(fd);
    image->admitted = g_malloc0(sizeof(*image->admitted) + sections * sizeof(bool));

    uint64_t room = MIN(MAX_CODE_BYTES, image->substance);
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
    g_free(image->admitted);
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

uint64_t image_substance(const Image *image)
{
    return image->substance;
}

uint64_t image_most_unpacked(const Image *image)
{
    return image->substance * MAX_PACKING;
}

const GArray *image_code_ranges(const Image *image)
{
    return image->code;
}

// Sound sections neither overlap nor lie in holes, so together they fit in what the file holds.
static bool admit(const Image *image, Elf_Scn *section, GElf_Shdr *header)
{
    struct admitted *admitted = image->admitted;

    if (!section || !gelf_getshdr(section, header) || header->sh_size > MAX_TABLE_BYTES ||
        header->sh_flags & SHF_COMPRESSED)
        return false;
    bool *is_admitted = &admitted->by_index[elf_ndxscn(section)];
    uint64_t size = header->sh_type == SHT_NOBITS ? 0 : header->sh_size;
    if (!*is_admitted && size <= image->substance - admitted->bytes) {
        *is_admitted = true;
        admitted->bytes += size;
    }
    return *is_admitted;
}

const char *image_string_at(const Image *image, size_t table, size_t offset)
{
    GElf_Shdr header;
    Elf_Scn *section = elf_getscn(image->elf, table);
    Elf_Data *data = admit(image, section, &header) && header.sh_type == SHT_STRTAB
                         ? elf_rawdata(section, nullptr)
                         : nullptr;

    if (!data || !data->d_buf || offset >= data->d_size)
        return nullptr;
    // libdw shares the table, and would otherwise search all of it for the end of each string.
    ((char *)data->d_buf)[data->d_size - 1] = '\0';
    return (char *)data->d_buf + offset;
}

const char *image_section_name(const Image *image, const GElf_Shdr *header)
{
    size_t names;
    return elf_getshdrstrndx(image->elf, &names) ? nullptr
                                                 : image_string_at(image, names, header->sh_name);
}

Elf_Scn *image_section(const Image *image, const char *name, GElf_Shdr *header)
{
    for (Elf_Scn *section = nullptr; (section = elf_nextscn(image->elf, section));)
        if (gelf_getshdr(section, header) && !g_strcmp0(image_section_name(image, header), name))
            return admit(image, section, header) ? section : nullptr;
    return nullptr;
}

Elf_Data *image_section_data(const Image *image, const char *name, GElf_Shdr *header)
{
    Elf_Scn *section = image_section(image, name, header);
    return section ? elf_getdata(section, nullptr) : nullptr;
}

char *image_spell_id(const void *bytes, size_t length)
{
    if (length < MIN_ID_BYTES || length > MAX_ID_BYTES)
        return nullptr;
    GString *text = g_string_new(nullptr);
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

    for (Elf_Scn *section = nullptr; (section = elf_nextscn(image->elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_NOTE || header.sh_size > room)
            continue;
        room -= header.sh_size;
        Elf_Data *data = elf_getdata(section, nullptr);
        for (size_t at = 0; data && (at = gelf_getnote(data, at, &note, &name, &id));)
            if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof(ELF_NOTE_GNU) &&
                !memcmp((char *)data->d_buf + name, ELF_NOTE_GNU, sizeof(ELF_NOTE_GNU)))
                return image_spell_id((char *)data->d_buf + id, note.n_descsz);
    }
    return nullptr;
}

static const GElf_Phdr *segment_at(const Image *image, uint64_t address)
{
    array_each(GElf_Phdr, segment, image->segments)
        if (address - segment->p_vaddr < segment->p_filesz)
            return segment;
    return nullptr;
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
