// Censuses in the shape of a profile, for what can only take stacks.
#pragma once

#include "profile/census.h"

// Each type is a stack of one frame, with live blocks and bytes. `period` gives the time alone.
Profile *profile_of_types(const GPtrArray *censuses, const Profile *period);
