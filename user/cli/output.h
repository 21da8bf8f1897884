// Where results go. A file is checked at once, but keeps what it held until there is a result.
#pragma once

#include "base/error.h"

#include <stdio.h>

typedef struct output {
    const char *path; // NULL for standard output
    FILE *stream;
    bool is_new, is_written;
} Output;

bool output_open(Output *output, const char *path, GError **error);
FILE *output_stream(Output *output);
bool output_flush(Output *output, GError **error);
void output_close(Output *output);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Output, output_close)
