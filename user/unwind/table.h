// Turns a file's CFI into the rows that BPF searches.
#pragma once

#include "elf/cfi.h"

// As struct unwind_row, in order of file offset. Where the file has no CFI, rules are inferred.
// Code that is still without one, or that was not reached within the limits, gets RULE_NONE. A file
// of which nothing is known has no rows.
// The functions among `evaluators` (struct range) are flagged as such.
GArray *unwind_table_build(const Image *image, Cfi *cfi, const GArray *evaluators);
