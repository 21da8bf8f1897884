// The variables whose objects grew between two censuses.
#pragma once

#include "profile/census.h"

// Adds those of a compared census, or of another such sum, by name. Either may be null. The sum has
// no table but TABLE_HOLDERS, in which the most growth comes first.
void holders_merge(Census **sum, const Census *part);
// In bytes a minute.
double holder_rate(const Census *holders, const struct census_row *holder);
