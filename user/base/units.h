// Quantities as people type and read them.
#pragma once

#include "base/error.h"

#include <stdint.h>

// 4096, 64k, 64KiB, 1.5M: K is 1024.
bool parse_size(const char *text, uint64_t *bytes, GError **error);
// 10, 500ms, 1.5m, 1h30m: a bare number is seconds.
bool parse_duration(const char *text, int64_t *nanoseconds, GError **error);
// 2, 2%, 0.5%
bool parse_percent(const char *text, double *percent, GError **error);

// Returned by value, so that it can stand in a printf argument list: format_bytes(n).text
struct figure {
    char text[32];
};

struct figure format_bytes(double bytes); // 512, 1.5K, 171M
struct figure format_count(double count); // 912, 9.1k, 3.0M
