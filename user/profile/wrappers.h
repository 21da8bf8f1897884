// Functions that do little but pass a request on to the allocator.
#pragma once

#include "profile/profile.h"

bool frame_is_wrapper(const struct frame *frame);
