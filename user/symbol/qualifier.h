// The full names of functions in one file's DWARF, with their namespaces and classes.
#pragma once

#include "symbol/allowance.h"

#include <elfutils/libdw.h>

typedef struct qualifier Qualifier;

// Borrows the allowance.
Qualifier *qualifier_new(struct allowance *allowance);
void qualifier_free(Qualifier *qualifier);

// Of a function or an inlined call; null if it has none. The qualifier holds the name.
const char *qualifier_name(Qualifier *qualifier, Dwarf_Die *entry);
