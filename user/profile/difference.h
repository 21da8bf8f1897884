// What changed between a base and a later profile. Both stay as they are, and are borrowed from.
#pragma once

#include "profile/locations.h"
#include "profile/weight.h"

struct change {
    struct amount now[WEIGHT_COUNT], base[WEIGHT_COUNT]; // zeros where it is on one side only
    // What changed; a total has neither.
    const struct row *row;    // a range of sizes, or a stack
    struct location location; // its layers, and its names if there is no row; no figures
};

// Now less base. It can be negative, so it has bounds of its own.
struct difference {
    double value, low, high;
    bool estimated;
};

struct difference change_difference(const struct change *change, enum weight weight);

// A process or group, and the one that stands for it in the base. Either may be null.
struct pair {
    const struct process *now, *base;
    unsigned weights; // the WEIGHT_BITs that both have measured
    struct change total;
};

// These lists have the largest difference first, be it up or down. The two profiles are grouped
// alike; with no base, all is new.
GArray *profile_pairs(const Profile *now, const Profile *base, enum weight weight);
// Both give struct changes, and leave out what has not changed. Code is the same if it has the same
// names and line, whatever its layer, its offset or the folder of its program.
GArray *pair_sizes(const struct pair *pair, enum weight weight);
GArray *pair_code(const struct pair *pair, enum by by, bool cumulative, enum weight weight);
