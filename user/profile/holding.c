#include "profile/holding.h"

#include <glib.h>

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

void holding_merge(struct holding **sum, const struct holding *part)
{
    if (part && *sum)
        holding_add(*sum, part);
    else if (part)
        *sum = g_memdup2(part, sizeof(*part));
}

void heap_merge(struct heap **sum, const struct heap *part)
{
    struct heap *heap = *sum;

    if (!part)
        return;
    if (!heap) {
        *sum = g_memdup2(part, sizeof(*part));
        return;
    }
    holding_add(&heap->total, &part->total);
    heap->has_temporaries &= part->has_temporaries;
    heap->file_rss += part->file_rss;
    for (int row = 0; row < LIFETIME_ROWS; row++)
        amount_add(&heap->lifetimes[row], part->lifetimes[row]);
    for (int step = 0; step < HOLDING_STEPS; step++)
        heap->anonymous_rss[step] += part->anonymous_rss[step];
}
