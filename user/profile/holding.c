#include "profile/holding.h"

#include <glib.h>
#include <math.h>
#include <string.h>

#define LAST (HOLDING_STEPS - 1)

void holding_add(struct holding *sum, const struct holding *part)
{
    amount_add(&sum->blocks, part->blocks);
    amount_add(&sum->bytes, part->bytes);
    amount_add(&sum->peak_bytes, part->peak_bytes);
    amount_add(&sum->temporary_calls, part->temporary_calls);
    amount_add(&sum->allocated_bytes, part->allocated_bytes);
    sum->young_blocks += part->young_blocks;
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

// Steps move whole: spread over two, one block would pass for two.
static void squeeze_levels(float series[HOLDING_STEPS], double share, float before)
{
    float own[HOLDING_STEPS];

    memcpy(own, series, sizeof(own));
    for (int back = 1; back < HOLDING_STEPS; back++)
        series[LAST - back] =
            back < (LAST + 0.5) * share ? own[LAST - lround(back / share)] : before;
}

void holding_squeeze(struct holding *holding, double share)
{
    float born[HOLDING_STEPS] = {};

    for (int back = 0; back < HOLDING_STEPS; back++)
        born[LAST - (int)((back + 0.5) * share)] += holding->born[LAST - back];
    memcpy(holding->born, born, sizeof(born));
    squeeze_levels(holding->history, share, 0);
}

void heap_add(struct heap *sum, const struct heap *part)
{
    holding_add(&sum->total, &part->total);
    sum->has_history |= part->has_history;
    sum->has_temporaries &= part->has_temporaries;
    sum->lacks_members |= part->lacks_members;
    sum->file_rss += part->file_rss;
    sum->followed += part->followed;
    sum->growing += part->growing;
    for (int row = 0; row < LIFETIME_ROWS; row++)
        amount_add(&sum->lifetimes[row], part->lifetimes[row]);
    for (int step = 0; step < HOLDING_STEPS; step++)
        sum->anonymous_rss[step] += part->anonymous_rss[step];
}

void heap_squeeze(struct heap *heap, double seconds)
{
    holding_squeeze(&heap->total, heap->seconds / seconds);
    // What it had when it was first seen is no growth.
    squeeze_levels(heap->anonymous_rss, heap->seconds / seconds, heap->anonymous_rss[0]);
    heap->seconds = seconds;
}
