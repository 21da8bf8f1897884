// Scales what was seen in one process's windows to all of its time. Pure.
#pragma once

#include "include/counts.h"
#include "profile/amount.h"

#include <stdint.h>

// An entry of the kernel's counts, with its size already put in a row.
struct sample {
    struct count_key key;
    struct count count;
    uint64_t usable, slack;
};

struct trap {
    double ns;        // on this machine, which sets how much windows disturb what they see
    double hidden_ns; // that another tracer may add, unmetered, to each that is COST_DOUBTFUL
};

typedef struct estimator Estimator;
typedef void (*estimate_sink)(const struct count_key *row, const struct tally *tally,
                              void *context);

Estimator *estimator_new(void);
void estimator_free(Estimator *estimator);

void estimator_add(Estimator *estimator, const struct sample *sample);

// Gives the estimate of each row for the periods that have closed since the last call.
// Returns the nanoseconds of CPU time that no window can speak for yet.
double estimator_settle(Estimator *estimator, struct trap trap, estimate_sink sink, void *context);
// The most calls that one in a window has stood for, since this was last asked.
double estimator_take_call_worth(Estimator *estimator);
