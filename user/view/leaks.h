// The text of `leaks`.
#pragma once

#include "view/view.h"

#define LEAKS_WIDTH 100
// Leads each of the lines that sum a process up.
#define LEAKS_LABEL "  %-12s"
#define LEAKS_INDENT 14

// leaks.c
void leaks_report(GPtrArray *lines, const Profile *profile, const struct view *view);

// leak_sites.c: stacks, or locations.
// Gives the rate of those that it lists, where they do not overlap.
double leaks_add_growing(GPtrArray *lines, const struct process *process, const struct view *view);
// Those that do not grow, those at the peak, and the temporaries.
void leaks_add_others(GPtrArray *lines, const struct process *process, const struct view *view);
