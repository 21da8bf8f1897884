#include "runtime/python_lines.h"

#define NO_LINE (-128)

// The kinds of entry in a table with columns; those below the first keep the line.
enum {
    ONE_LINE = 10, // to 12, which add 0 to 2
    NO_COLUMNS = 13,
    LONG_FORM,
    NO_LOCATION,
};

// Pairs: how far the next line starts, in bytes, and by how much it differs.
static int64_t by_starts(const struct line_table *table, uint64_t offset)
{
    int64_t line = table->first_line;
    uint64_t start = 0;

    for (size_t i = 0; i + 1 < table->length && (start += table->bytes[i]) <= offset; i += 2)
        line += (int8_t)table->bytes[i + 1];
    return line;
}

// Pairs: how many bytes a line covers, and by how much it differs.
static int64_t by_lengths(const struct line_table *table, uint64_t offset)
{
    int64_t line = table->first_line;
    uint64_t end = 0;

    for (size_t i = 0; i + 1 < table->length; i += 2) {
        int change = (int8_t)table->bytes[i + 1]; // NOLINT: it is signed
        line += change == NO_LINE ? 0 : change;
        if ((end += table->bytes[i]) > offset)
            return change == NO_LINE ? 0 : line;
    }
    return 0;
}

// Six bits a byte, lowest first, with the sign in the lowest of all.
static int64_t signed_number_at(const struct line_table *table, size_t at)
{
    uint64_t number = 0;

    for (unsigned shift = 0; at < table->length && shift < 36; shift += 6) {
        number |= (uint64_t)(table->bytes[at] & 63) << shift;
        if (!(table->bytes[at++] & 64))
            break;
    }
    return number & 1 ? -(int64_t)(number >> 1) : (int64_t)(number >> 1);
}

// Only an entry's first byte has its top bit set. It gives the kind and the instructions covered.
static int64_t with_columns(const struct line_table *table, uint64_t instruction)
{
    int64_t line = table->first_line;
    uint64_t end = 0;

    for (size_t i = 0; i < table->length; i++) {
        unsigned kind = table->bytes[i] >> 3 & 15;
        if (!(table->bytes[i] & 128))
            continue;
        if (kind == NO_COLUMNS || kind == LONG_FORM)
            line += signed_number_at(table, i + 1);
        else if (kind >= ONE_LINE && kind < NO_COLUMNS)
            line += kind - ONE_LINE;
        if ((end += (table->bytes[i] & 7) + 1) > instruction)
            return kind == NO_LOCATION ? 0 : line;
    }
    return 0;
}

unsigned python_line_of(const struct line_table *table, unsigned instruction)
{
    if (instruction == UNKNOWN_INSTRUCTION)
        return 0;
    int64_t line = table->format == LINES_BY_STARTS    ? by_starts(table, instruction)
                   : table->format == LINES_BY_LENGTHS ? by_lengths(table, 2ULL * instruction)
                                                       : with_columns(table, instruction);
    return line > 0 && line <= INT32_MAX ? line : 0;
}
