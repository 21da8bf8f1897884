// What the files of an Image share.
#pragma once

#include "elf/image.h"

#include <string.h>

struct image {
    int fd;
    Elf *elf;
    uint64_t entry, substance;
    struct admitted *admitted;
    GArray *segments; // GElf_Phdr
    GArray *code;
    // Read when first needed
    GArray *symbols;
    GHashTable *by_name[2]; // those that it imports, and those that it defines
    GArray *relocations;
};

// Each is null if it is missing or too large.
Elf_Data *image_section_data(const Image *image, const char *name, GElf_Shdr *header);
const char *image_string_at(const Image *image, size_t table, size_t offset);

static inline bool may_be_sought(const char *name)
{
    return name && strnlen(name, MAX_SOUGHT_NAME) < MAX_SOUGHT_NAME;
}
