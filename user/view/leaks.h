// The text of `leaks`.
#pragma once

#include "base/units.h"
#include "view/view.h"

#define LEAKS_WIDTH 100
// Leads each of the lines that sum a process up.
#define LEAKS_LABEL "  %-12s"
#define LEAKS_INDENT 14

// leaks.c
void leaks_report(GPtrArray *lines, const Profile *profile, const struct view *view);

// leak_sites.c: the growing stacks or locations, the others, those at the peak and the temporaries.
// Gives the rate of the growing ones that it lists, where they do not overlap.
double leaks_add_sites(GPtrArray *lines, const struct process *process, const struct view *view);
// "+190M/min ±8%"
struct figure leaks_rate(struct amount rate);
