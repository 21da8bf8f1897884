// Names the containers that grow in Python targets, by a census at each end of a run.
#pragma once

#include "cli/run.h"
#include "cli/survey.h"

// Null if there is no such target.
Survey *holders_begin(const Run *run);
// After the counting has stopped. Gives each process its holders, or a notice.
void holders_finish(Run *run, Survey *first, Profile *profile);
