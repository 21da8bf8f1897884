// Names interpreters' frames from what BPF has sent of their code. Safe for any thread.
#pragma once

#include "include/codes.h"
#include "profile/profile.h"

typedef struct codes Codes;

Codes *codes_new(size_t most_frame_bytes);
void codes_free(Codes *names);

void codes_add_piece(Codes *names, const struct code_piece *piece, size_t size);
// Large codes count as several.
size_t codes_count(Codes *names);
// Forgets the codes that have not been sent again since the last time.
void codes_age(Codes *names);

// It lives as long as `names`.
const struct frame *codes_name(Codes *names, uint64_t key);
// Whether some frames have no names, for want of room.
bool codes_overflow(Codes *names);
// Gives each of Ruby's own methods in a stack its caller's file and line, as Ruby's backtraces do.
void codes_place_builtins(Codes *names, GPtrArray *frames);
