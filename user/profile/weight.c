#include "profile/weight.h"

#include "base/scope.h"

const char *const weight_names[] = {"calls", "bytes", "blocks", "live", "peak", nullptr};
const char *const weight_fields[] = {"calls", "bytes", "live_blocks", "live_bytes", "peak_bytes"};

struct amount weigh(const struct tally *tally, const struct holding *holding, enum weight weight)
{
    if (weight == WEIGHT_CALLS || weight == WEIGHT_BYTES)
        return weight == WEIGHT_CALLS ? tally->calls : tally->bytes;
    if (!holding)
        return amount_exact(0);
    return weight == WEIGHT_BLOCKS ? holding->blocks
           : weight == WEIGHT_LIVE ? holding->bytes
                                   : holding->peak_bytes;
}

unsigned process_weights(const struct process *process)
{
    unsigned counts = WEIGHT_BIT(WEIGHT_CALLS) | WEIGHT_BIT(WEIGHT_BYTES);
    unsigned levels = WEIGHT_BIT(WEIGHT_BLOCKS) | WEIGHT_BIT(WEIGHT_LIVE) | WEIGHT_BIT(WEIGHT_PEAK);

    return ((process_is_measured(process) ? counts : 0) | (process->heap ? levels : 0)) &
           ~process->about.unmeasured;
}

unsigned profile_weights(const Profile *profile)
{
    unsigned weights = 0;
    pointers_each(struct process, process, profile->processes)
        weights |= process_weights(process);
    return weights;
}
