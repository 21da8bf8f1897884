// The line table of a Python code object, in each format.
#include "tests/fuzz/fuzz.h"

#include "runtime/python_lines.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const unsigned first_lines[] = {0, 10, INT32_MAX, UINT32_MAX};

    for (enum line_format format = 0; format < LINES_UNREAD; format++) {
        struct line_table table = {format, first_lines[size % 4], data, size};
        for (unsigned instruction = 0; instruction < UNKNOWN_INSTRUCTION;
             instruction = 4 * instruction + 1)
            python_line_of(&table, instruction);
    }
    return 0;
}
