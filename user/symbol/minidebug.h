// MiniDebugInfo: a small ELF file of symbols, which Fedora and its kin pack into stripped programs.
#pragma once

#include "elf/image.h"

// A descriptor of the unpacked file, or -1.
int minidebug_open(const Image *image);
