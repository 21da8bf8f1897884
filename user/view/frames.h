// How frames read. Free each string with g_free.
#pragma once

#include "profile/locations.h"

// "load_profile  /app/app.py:13", "grow  /src/list.h:7  (inlined)  [shop]", "fputs+0x8e
// [libc.so.6]"
char *frame_in_full(const struct frame *frame);
// "load_profile app.py:13", "grow list.h:7 [i]", "std::vector<>::reserve"
char *frame_in_brief(const struct frame *frame);
// How many frames in a row, from `first` on, read the same.
unsigned frames_alike(const struct backtrace *backtrace, unsigned first);
// How many in a row are bare offsets in one module.
unsigned frames_nameless(const struct backtrace *backtrace, unsigned first);
// "[cut short: stack_too_deep]"
char *frames_cut(const struct backtrace *backtrace);
// "load_profile app.py:13;index app.py:21", and where the stack was cut. `known` starts empty and
// gains a string for each frame, which it must free.
char *frames_joined(const struct backtrace *backtrace, GHashTable *known);
// "load_profile app.py:13", or only its function, file or module. It has no semicolon.
char *frame_folded(const struct frame *frame, enum by by);

// "/app/app.py:13  load_profile": what the rows go by comes first.
char *location_in_full(const struct location *location);
// As its frames are in brief, or else the path.
char *location_in_brief(const struct location *location);
