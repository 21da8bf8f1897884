// Chooses frames by globs on their function, file or module.
#pragma once

#include "profile/profile.h"

#define FILTER_NO_MATCH                                                                            \
    "no stack passes --include and --exclude; a glob must match a whole function, file or module " \
    "name, so try '*name*'"

// Each is a list of globs, or null.
struct filter {
    GPtrArray *include, *exclude;
};

void filter_clear(struct filter *filter);
// Interned, and the same for globs in any order. It follows `earlier`, which may be null.
const char *filter_in_words(const struct filter *filter, const char *earlier);
bool frame_matches(const struct frame *frame, const GPtrArray *globs);
