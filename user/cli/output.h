// Where results go. A file is checked at once, but keeps what it held until there is a result.
#pragma once

#include "base/draft.h"
#include "cli/options.h"

typedef struct output {
    const char *path; // null for standard output
    Draft *draft;
    FILE *stream; // until it is flushed
} Output;

bool output_open(Output *output, const char *path, GError **error);
// For a series of results.
bool output_open_log(Output *output, const char *path, GError **error);
void output_close(Output *output);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Output, output_close)
// Whether a path, which may be null, leads to our standard output.
bool output_is_standard(const char *path);
bool output_can_replace(const Output *output);

// Adds to what has been flushed.
FILE *output_stream(Output *output);
bool output_flush(Output *output, GError **error);

// Neither profile is arranged. With censuses, they give only their periods.
struct result {
    const Profile *profile, *base;
    const GPtrArray *censuses, *base_censuses;
};

// In the format and view of the options. If a file cannot take it, it goes to standard output.
bool output_result(Output *output, const struct options *options, const struct result *result,
                   GError **error);
