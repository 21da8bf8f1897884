// A file's .eh_frame: where its functions are, and how to unwind each address.
#pragma once

#include "elf/image.h"
#include "include/unwind.h"

typedef struct cfi Cfi;

// Borrows the image. A file with no .eh_frame gives one that knows nothing.
Cfi *cfi_open(Image *image);
void cfi_free(Cfi *cfi);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Cfi, cfi_free)

// As struct range, in order and apart.
const GArray *cfi_functions(const Cfi *cfi);
// Null if none holds the address.
const struct range *cfi_function_at(const Cfi *cfi, uint64_t address);

// The rule at an address, and in *end where it stops holding (0 outside of functions).
// Rising addresses cost least.
struct unwind_rule cfi_rule_at(Cfi *cfi, uint64_t address, uint64_t *end);
