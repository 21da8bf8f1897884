// The parts that every JSON document has.
#pragma once

#include "profile/profile.h"

#include <jansson.h>

#define JSON_FLAGS (JSON_COMPACT | JSON_REAL_PRECISION(9))

// The version, the duration and the timestamp.
json_t *json_of_period(const Profile *profile);
// Who it is, what it runs and how large it is.
json_t *json_of_process(const struct process *process, enum group group);
json_t *json_of_notices(const GArray *all);
// To three decimals.
json_t *json_of_real(double value);
