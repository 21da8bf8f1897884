// Chooses the view that draws a result in a format.
#pragma once

#include "cli/output.h"

// The stream's own errors are the caller's to check.
bool format_write(FILE *out, const struct options *options, const struct result *result,
                  GError **error);
