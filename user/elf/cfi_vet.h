// Tells which entries of an .eh_frame libdw can be trusted with. It keeps a slot for every register
// up to the highest that is named, and a copy of them all for each remembered state, so a few bytes
// could cost gigabytes.
#pragma once

#include <elfutils/libdw.h>
#include <stdbool.h>

// A sound one has its FDEs start with two 32-bit words, of which the first is relative, as
// compilers and linkers write them on x86-64.
bool cfi_vet_cie(const Dwarf_CIE *cie);
// For one whose CIE is sound.
bool cfi_vet_fde(const Dwarf_FDE *fde);
