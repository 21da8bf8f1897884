// Strings by width, and those that are wider or more numerous than they need be.
#pragma once

#include "census/pyheap.h"

typedef struct pystrings Pystrings;

Pystrings *pystrings_new(Pyheap *heap);
void pystrings_free(Pystrings *strings);
void pystrings_add(Pystrings *strings, const struct pyobject *object, const struct shape *shape);
// With `shows_values`, the strings that waste most get rows of their own.
void pystrings_report(Pystrings *strings, bool shows_values, Census *census);
