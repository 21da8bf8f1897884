// Turns a file's CFI into the rows that BPF searches.
#pragma once

#include "elf/cfi.h"

// As struct unwind_row, in order of file offset. Code that the file has no rule for, or that was
// not reached within the limits, gets RULE_NONE.
// The functions among `evaluators` (struct range) are flagged as such.
GArray *unwind_table_build(const Image *image, Cfi *cfi, const GArray *evaluators);
