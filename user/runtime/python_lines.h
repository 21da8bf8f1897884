// Reads a Python code object's table of lines.
#pragma once

#include "include/python.h"

#include <stddef.h>
#include <stdint.h>

struct line_table {
    enum line_format format;
    unsigned first_line;
    const uint8_t *bytes;
    size_t length;
};

// The line of the instruction that a frame gives, or 0.
unsigned python_line_of(const struct line_table *table, unsigned instruction);
