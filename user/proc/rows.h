// The kernel's small files of labelled numbers.
#pragma once

#include <stdint.h>

// "" if it cannot be read. Free with g_free.
char *rows_read(const char *directory, const char *name);
// Empty if it cannot be read. Free with g_strfreev.
char **rows_read_lines(const char *directory, const char *name);
// The number on the line that starts with `label` and white space, or with "" the one that starts
// the text. -1 if there is none.
int64_t rows_number(const char *text, const char *label);
