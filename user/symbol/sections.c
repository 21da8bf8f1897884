#include "symbol/sections.h"

#include "symbol/demangle.h"

#include <dwarf.h>
#include <string.h>

#define MOST_BYTES (2ULL << 30)
// A byte of a line table can become 100, and an entry of its header two whole strings.
#define MOST_LINE_TABLE (16 << 20)
#define MOST_LINE_HEADER (256 << 10)
#define GNU_MAGIC "ZLIB"

enum part {
    PART_INFO,
    PART_TYPES,
    PART_STR,
    PART_LINE_STR,
    PART_LINE,
    PART_STR_OFFSETS,
    PART_ABBREV,
    PART_ADDR,
    PART_RANGES,
    PART_RNGLISTS,
    PART_NONE,
};

static const char *const part_names[PART_NONE] = {"info",   "types",       "str",    "line_str",
                                                  "line",   "str_offsets", "abbrev", "addr",
                                                  "ranges", "rnglists"};

static bool has_gnu_compression(const char *name)
{
    return g_str_has_prefix(name, ".zdebug_");
}

static enum part part_of(const Image *image, const GElf_Shdr *header)
{
    const char *name = image_section_name(image, header);
    enum part part = 0;

    if (header->sh_type != SHT_PROGBITS || !name ||
        !(g_str_has_prefix(name, ".debug_") || has_gnu_compression(name)))
        return PART_NONE;
    while (part < PART_NONE && strcmp(strchr(name, '_') + 1, part_names[part]) != 0)
        part++;
    return part;
}

bool sections_exist(const Image *image)
{
    GElf_Shdr header;
    for (Elf_Scn *section = nullptr; (section = elf_nextscn(image_elf(image), section));)
        if (gelf_getshdr(section, &header) && part_of(image, &header) == PART_INFO)
            return true;
    return false;
}

// libelf keeps the bytes that this reads, so the file cannot say otherwise later.
static uint64_t full_size(const Image *image, Elf_Scn *section, const GElf_Shdr *header)
{
    GElf_Chdr compression;
    uint64_t size = 0;

    if (header->sh_flags & SHF_COMPRESSED) {
        size = gelf_getchdr(section, &compression) ? compression.ch_size : 0;
    } else if (has_gnu_compression(image_section_name(image, header))) {
        const Elf_Data *data = elf_getdata(section, nullptr);
        if (data && data->d_size >= strlen(GNU_MAGIC) + sizeof(size))
            memcpy(&size, (char *)data->d_buf + strlen(GNU_MAGIC), sizeof(size));
        size = GUINT64_FROM_BE(size);
    }
    return MAX(size, header->sh_size);
}

// Hides the rest from libdw, which would read and decompress all that it knows, and would follow
// .gnu_debugaltlink to any path on the host.
static bool choose(struct sections *sections, Elf_Scn *chosen[PART_NONE])
{
    const Image *image = sections->image;
    GElf_Shdr header;

    for (Elf_Scn *section = nullptr; (section = elf_nextscn(image_elf(image), section));) {
        if (!gelf_getshdr(section, &header))
            return false;
        enum part part = part_of(image, &header);
        if (part != PART_NONE && !chosen[part]) {
            uint64_t room = MIN(MOST_BYTES, image_most_unpacked(image)) - sections->bytes;
            uint64_t size =
                header.sh_size > room ? header.sh_size : full_size(image, section, &header);
            sections->is_too_large = size > room;
            if (sections->is_too_large)
                return false;
            sections->bytes += size;
            chosen[part] = section;
        } else if (header.sh_type != SHT_NOBITS) {
            header.sh_flags |= SHF_GROUP; // which it reads only on request
            if (!gelf_update_shdr(section, &header))
                return false;
        }
    }
    // With none, the sections' names may have been too large for us, and libdw would read them.
    return sections->bytes;
}

// libdw copies a directory's name for each file in it.
static void cut_strings(char *text, size_t size)
{
    for (const char *end = text + size; end - text >= MAX_NAME;) {
        char *last = memrchr(text, '\0', MAX_NAME);
        if (!last)
            *(last = text + MAX_NAME - 1) = '\0';
        text = last + 1;
    }
}

static Elf_Data *data_of(Elf_Scn *section)
{
    Elf_Data *data = section ? elf_getdata(section, nullptr) : nullptr;
    return data && data->d_buf && data->d_size ? data : nullptr;
}

void sections_open(struct sections *sections, int fd)
{
    Elf_Scn *chosen[PART_NONE] = {};

    *sections = (struct sections){.image = fd < 0 ? nullptr : image_open(fd, nullptr)};
    if (!sections->image || !choose(sections, chosen))
        return;
    sections->dwarf = dwarf_begin_elf(image_elf(sections->image), DWARF_C_READ, nullptr);
    if (!sections->dwarf)
        return;
    sections->info = data_of(chosen[PART_INFO]);
    sections->line = data_of(chosen[PART_LINE]);
    // libdw takes it on trust that a string ends. A sound section of these kinds ends in a zero, or
    // in a unit with no functions.
    for (enum part part = PART_INFO; part <= PART_LINE_STR; part++) {
        Elf_Data *data = data_of(chosen[part]);
        if (data)
            ((char *)data->d_buf)[data->d_size - 1] = '\0';
        if (data && part >= PART_STR)
            cut_strings(data->d_buf, data->d_size);
    }
}

void sections_close(struct sections *sections)
{
    dwarf_end(sections->dwarf);
    image_free(sections->image);
}

// Little-endian. Past the end of the data it gives more than any limit.
static uint64_t take_number(const Elf_Data *data, uint64_t *at, size_t size)
{
    uint64_t number = 0;
    if (*at > data->d_size || size > data->d_size - *at)
        return UINT64_MAX;
    memcpy(&number, (char *)data->d_buf + *at, size);
    *at += size;
    return number;
}

bool sections_vet_lines(const struct sections *sections, Dwarf_Die *unit)
{
    const Elf_Data *data = sections->line;
    Dwarf_Attribute attribute;
    const char *folder = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute));
    size_t width = sizeof(uint32_t);
    uint64_t at;

    if (!data || (folder && strnlen(folder, MAX_NAME) == MAX_NAME) ||
        dwarf_formudata(dwarf_attr(unit, DW_AT_stmt_list, &attribute), &at))
        return false;
    uint64_t length = take_number(data, &at, width);
    if (length == DWARF3_LENGTH_64_BIT)
        length = take_number(data, &at, width = sizeof(uint64_t));
    if (take_number(data, &at, sizeof(uint16_t)) >= 5) // the version
        take_number(data, &at, sizeof(uint16_t));      // the sizes of addresses and segments
    uint64_t header = take_number(data, &at, width);
    if (length > MOST_LINE_TABLE || header > MOST_LINE_HEADER || header > data->d_size - at)
        return false;
    cut_strings((char *)data->d_buf + at, header);
    return true;
}
