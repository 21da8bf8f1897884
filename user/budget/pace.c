#include "budget/pace.h"

#include "include/hooks.h"
#include "include/process.h"

#include <math.h>

#define FIRST_SAMPLE_NS 5000.0
#define TRAPS_FOR_A_MEAN 200.0
// Once it has to thin, more samples buy little, and the hooks have a cost of their own.
#define THINNED_SHARE 0.25
// Freeing this many at once takes half of what ten seconds' budget allows.
#define MOST_REMEMBERED 100000.0
#define LEAST_ROOM 0.01
#define BURST_FACTOR 4
#define INTERVAL_STEP 1.189207115 // the fourth root of 2

struct pace pace_start(double budget)
{
    return (struct pace){budget, ALLOWANCE_NS, FIRST_SAMPLE_NS};
}

// The reserve is for the brake, which takes a few hundred samples to act.
int64_t pace_grant(const struct pace *pace)
{
    return (int64_t)(fmax(pace->credit_ns - RESERVE_NS, 0) / pace->sample_ns);
}

static double expected_samples(const struct pace_look *look, double interval)
{
    double samples = 0;

    for (const struct count *group = look->sizes; group < look->sizes + PACE_SIZE_GROUPS; group++) {
        double calls = (double)group->calls;
        if (calls)
            samples += interval ? -calls * expm1(-(double)group->bytes / calls / interval) : calls;
    }
    return samples;
}

static uint64_t interval_for(const struct pace_look *look, double samples)
{
    double interval = LEAST_INTERVAL;

    while (interval < MOST_INTERVAL && expected_samples(look, interval) > samples)
        interval *= INTERVAL_STEP;
    return (uint64_t)fmin(interval, MOST_INTERVAL);
}

struct pace_order pace_step(struct pace *pace, const struct pace_look *look)
{
    double earned = pace->budget * look->elapsed_ns;

    if (look->sampler_traps)
        pace->sample_ns += (fmax(2 * look->sampler_ns / look->sampler_traps, 1) - pace->sample_ns) *
                           look->sampler_traps / (look->sampler_traps + TRAPS_FOR_A_MEAN);
    pace->credit_ns =
        fmin(pace->credit_ns + earned - look->sampler_ns - look->other_ns, ALLOWANCE_NS);
    // The mmap layer has a bucket of its own, and must not leave a debt here for ever.
    pace->credit_ns = fmax(pace->credit_ns, -10.0 * ALLOWANCE_NS);

    // From half way to the limit, it falls from 1.
    double room = fmax(fmin(2 - 2 * (double)look->remembered / MOST_REMEMBERED, 1), LEAST_ROOM);
    double affordable = earned / pace->sample_ns, grant = (double)pace_grant(pace);
    bool fits = expected_samples(look, 0) <= affordable * room && pace->credit_ns > 2 * RESERVE_NS;
    if (room > LEAST_ROOM && (fits || (!look->interval && room == 1)))
        return (struct pace_order){0, (int64_t)fmin(grant * room, MOST_REMEMBERED / 2)};

    double wanted = affordable * THINNED_SHARE * room * (pace->credit_ns < 0 ? 0.5 : 1);
    return (struct pace_order){interval_for(look, wanted),
                               (int64_t)(BURST_FACTOR * wanted) + BRAKE_GRANT};
}
