// Tells growth from a plateau and from churn. docs/leaks.md gives the rules in words.
#pragma once

#include "profile/holding.h"

// For a site, or the total, of that heap.
struct verdict trend_judge(const struct holding *holding, const struct heap *heap);
// A plateau with so few samples that a steady leak could look the same.
bool trend_is_unclear(const struct holding *holding);

// Bytes a minute through the later half of the time. Slopes add up as their series do.
struct amount trend_slope(const float series[HOLDING_STEPS], double seconds);
// The same for its history, with the error of its samples.
struct amount trend_rate(const struct holding *holding, double seconds);

const char *trend_name(enum trend trend);
