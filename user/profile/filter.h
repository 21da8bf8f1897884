// Chooses frames by globs on their function, file or module.
#pragma once

#include "profile/profile.h"

// Each is a list of globs, or NULL.
struct filter {
    GPtrArray *include, *exclude;
};

void filter_clear(struct filter *filter);
bool frame_matches(const struct frame *frame, const GPtrArray *globs);
