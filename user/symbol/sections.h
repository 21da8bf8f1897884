// Gives libdw a target's DWARF: only the sections that naming needs, and only within bounds.
#pragma once

#include "elf/image.h"

#include <elfutils/libdw.h>

struct sections {
    Image *image;
    Dwarf *dwarf;          // null if there is none that can be read
    Elf_Data *info, *line; // or null
    uint64_t bytes;        // once decompressed
    bool is_too_large;
};

bool sections_exist(const Image *image);

// Reads them all into memory; `fd` may be -1. libdw will open no other file for the result, unless
// it is asked for the split unit of a skeleton.
void sections_open(struct sections *sections, int fd);
void sections_close(struct sections *sections);

// Whether libdw can be trusted to expand this unit's line table.
bool sections_vet_lines(const struct sections *sections, Dwarf_Die *unit);
