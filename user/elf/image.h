// An ELF file of a target. Nothing in it is trusted: it is read with pread, never mapped (so that
// truncation cannot fault us), and every table is bounded. For one thread at a time.
#pragma once

#include "base/error.h"

#include <gelf.h>
#include <stdint.h>

#define MAX_TABLE_BYTES (512 << 20)
// No symbol whose name is as long as this is found by name.
#define MAX_SOUGHT_NAME 96

struct range {
    uint64_t start, end;
};

struct symbol {
    const char *name; // lives as long as the image
    uint64_t address;
    uint64_t size;
    uint64_t value_at; // where the dynamic symbol table has its address; else 0
    bool defined;
    bool exported;
    bool is_function;
};

typedef struct image Image;

// Borrows `fd`. Fails for what is not x86-64 ELF.
Image *image_open(int fd, GError **error);
void image_free(Image *image);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Image, image_free)

Elf *image_elf(const Image *image);
uint64_t image_entry(const Image *image);
// As substance_of() gives it.
uint64_t image_substance(const Image *image);
// The most that its compressed parts may come to.
uint64_t image_most_unpacked(const Image *image);
// Null if it is missing or too large.
Elf_Scn *image_section(const Image *image, const char *name, GElf_Shdr *header);
// Null if it cannot be read.
const char *image_section_name(const Image *image, const GElf_Shdr *header);

// In hexadecimal, or null. Free with g_free.
char *image_build_id(const Image *image);
// The same for the bytes of one that another file refers to.
char *image_spell_id(const void *bytes, size_t length);

// The executable segments, as struct range, up to 2 GiB in all.
const GArray *image_code_ranges(const Image *image);
bool image_offset_of(const Image *image, uint64_t address, uint64_t *offset);
bool image_address_of(const Image *image, uint64_t offset, uint64_t *address);
// Returns how many bytes were there to read.
size_t image_read(const Image *image, uint64_t address, void *buffer, size_t length);

// image_symbols.c

// Of the full and the dynamic symbol table together, as struct symbol.
const GArray *image_symbols(Image *image);
// Null unless the file defines it.
const struct symbol *image_find(Image *image, const char *name);
bool image_imports(Image *image, const char *name);

// image_dynamic.c

// What the word at `address` holds once the file is loaded, if that is an address in this file.
bool image_pointer(Image *image, uint64_t address, uint64_t *target);
// The same, but only for a slot of the global offset table, which never changes.
bool image_got_slot(Image *image, uint64_t address, uint64_t *target);

struct reference {
    uint64_t address;
    const char *name; // lives as long as the image
};

// The words that the loader fills with the address of a symbol that `is_wanted`, as struct
// reference.
GArray *image_references(Image *image, bool (*is_wanted)(const char *name));

// The values of one string-valued dynamic tag, such as DT_NEEDED. They live as long as the image.
GPtrArray *image_dynamic_strings(const Image *image, int64_t tag);
// Where the value of a dynamic tag is; 0 if there is none.
uint64_t image_dynamic_slot(const Image *image, int64_t tag);
