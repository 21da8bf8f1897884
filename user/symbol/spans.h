// Ranges of addresses that may nest or overlap, each with a number.
#pragma once

#include <glib.h>
#include <stdint.h>

struct span {
    uint64_t start, end;
    unsigned value;
    unsigned below; // the last earlier span that reaches past this one's start, counted from 1
};

GArray *spans_new(void);
void spans_add(GArray *spans, uint64_t start, uint64_t end, unsigned value);
// After the last addition, and before the first search.
void spans_seal(GArray *spans);
// Of those that hold the address, the one with the highest value; or null.
const struct span *spans_find(const GArray *spans, uint64_t address);
