// Keeps one copy of each frame, for as long as any backtrace may point to it. A program that is run
// again, or from another copy of its file, therefore adds nothing. For one thread at a time.
#pragma once

#include "profile/profile.h"

#define MOST_FRAME_BYTES (256 << 20) // of each kind in a run

typedef struct frames Frames;

Frames *frames_new(size_t most_bytes);
void frames_free(Frames *frames);

// The lasting copy. Its strings must be names, and will live for ever. A native one with no
// function is named by its offset.
const struct frame *frames_keep(Frames *frames, struct frame frame);

// A frame that stands for all new ones once there is no more room; null until then.
const struct frame *frames_overflow(const Frames *frames);
void frames_note_overflow(GArray *notices);
