// Adds up a run of any length by container and command, in bounded memory. Counts only ever rise,
// whatever becomes of the processes; levels are those of the last period.
#pragma once

#include "profile/profile.h"

#define MOST_SERIES 1000 // and one more, named OTHER_SERIES, for the rest
#define OTHER_SERIES "(other)"
#define SERIES_LIFE_S 3600 // with no process; several scrapes see its last counts
#define CROWDED_SERIES_LIFE_S 300
#define MOST_TOTAL_STACKS 100000

// The sums of the ends of each period's interval. Unlike those of the sum's, they never fall.
struct bounds {
    double low, high;
};

struct series {
    struct process *sum; // with no pid
    struct bounds calls, bytes;
    unsigned processes, followed; // that are running, and those of them whose live heap is known
    double absent_s;
};

typedef struct totals {
    Profile *profile;  // of every series' sum
    GPtrArray *series; // in the same order
    GHashTable *by_name;
    uint32_t last_id;
} Totals;

Totals *totals_new(struct measures measures);
void totals_free(Totals *totals);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Totals, totals_free)

// The period's ended processes lose their heaps.
void totals_add(Totals *totals, Profile *period);
