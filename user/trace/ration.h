// Keeps a chore whose cost the target chooses to a small part of the time.
#pragma once

#include "base/clock.h"

// One part in so many
#define RATION_OF_CHORES 500
#define RATION_AT_KILLS 10
#define RATION_OF_CENSUSES 50 // which hold up nothing in the target

// When a chore that began at `start`, and has just ended, may next be done.
static inline int64_t ration_next(int64_t start, int parts)
{
    return start + (clock_now() - start) * parts;
}
