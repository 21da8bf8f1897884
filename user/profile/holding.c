#include "profile/holding.h"

void holding_add(struct holding *sum, const struct holding *part)
{
    amount_add(&sum->blocks, part->blocks);
    amount_add(&sum->bytes, part->bytes);
    amount_add(&sum->peak_bytes, part->peak_bytes);
    amount_add(&sum->temporary_calls, part->temporary_calls);
    amount_add(&sum->allocated_bytes, part->allocated_bytes);
    for (int step = 0; step < HOLDING_STEPS; step++) {
        sum->born[step] += part->born[step];
        sum->history[step] += part->history[step];
    }
}
