// Works out unwind rules from the instructions, for code that has no CFI.
#pragma once

#include "elf/cfi.h"

// The rule from this address up to the next one's.
struct inferred_rule {
    uint64_t address;
    struct unwind_rule rule;
};

// As struct inferred_rule, in order of address. What is in doubt gets RULE_NONE, and so does the
// end of each stretch of code. The work is bounded whatever the file holds.
GArray *infer_rules(const Image *image, const Cfi *cfi);
