// The functions of one compilation unit, and the calls inlined into them, by address.
#pragma once

#include "symbol/allowance.h"
#include "symbol/sections.h"

struct scope {
    Dwarf_Die entry;
    unsigned caller; // for scopes_caller()
};

// What all units of a file share.
struct unit_reader {
    const struct sections *sections;
    const GArray *code; // struct range
    struct allowance *allowance;
};

typedef struct scopes Scopes;

// Adds the code that an entry covers to `spans`, and returns whether there is any.
bool scopes_add_ranges(const struct unit_reader *reader, Dwarf_Die *entry, GArray *spans,
                       unsigned value);

Scopes *scopes_read(const struct unit_reader *reader, Dwarf_Die *unit);
void scopes_free(Scopes *scopes);

// The innermost one, or null.
struct scope *scopes_find(const Scopes *scopes, uint64_t address);
// What it was inlined into, or null.
struct scope *scopes_caller(const Scopes *scopes, const struct scope *scope);
