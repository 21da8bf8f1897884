#include "profile/thinning.h"

#include <math.h>

// The upper limit of a Poisson count lies about this far beyond the normal one.
#define UNSEEN_SAMPLES 2
#define TYPICAL_SIZE 64

struct tally sample_tally(double size, double weight)
{
    double calls = size ? weight / size : 1;
    bool estimated = weight > size;

    return (struct tally){.calls = {calls, calls * (calls - 1), .estimated = estimated},
                          .bytes = {weight, weight * (weight - size), .estimated = estimated}};
}

// The bytes that a sample of this size stands for beyond its own.
static double excess_of(double size, double interval)
{
    return size / -expm1(-size / interval) - size;
}

static void widen(struct amount *amount, double excess)
{
    amount->over = fmax(amount->over, UNSEEN_SAMPLES * excess);
    amount->estimated = true;
}

static double mean_size(struct amount calls, struct amount bytes)
{
    return calls.value && bytes.value ? bytes.value / calls.value : TYPICAL_SIZE;
}

void tally_thin(struct tally *tally, double interval)
{
    double size = mean_size(tally->calls, tally->bytes), excess = excess_of(size, interval);

    widen(&tally->calls, excess / size);
    widen(&tally->bytes, excess);
}

void tally_allow_for_pauses(struct tally *tally, double worth, double least_size)
{
    double size = fmax(mean_size(tally->calls, tally->bytes), least_size);

    if (tally->calls.variance)
        return;
    widen(&tally->calls, worth);
    widen(&tally->bytes, worth * size);
    widen(&tally->usable, worth * size);
}

void holding_thin(struct holding *holding, double interval)
{
    double size = mean_size(holding->blocks, holding->bytes), excess = excess_of(size, interval);

    widen(&holding->blocks, excess / size);
    widen(&holding->bytes, excess);
    widen(&holding->peak_bytes, excess);
    // The highest of many estimates is the one that happened to err the most.
    holding->peak_bytes.under =
        fmax(holding->peak_bytes.under, UNSEEN_SAMPLES * sqrt(holding->peak_bytes.variance));
    widen(&holding->allocated_bytes, excess);
}
