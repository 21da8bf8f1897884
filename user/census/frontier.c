#include "census/frontier.h"

#define UNSORTED_BITS (HOLDER_BITS + NEAR_BITS - 3)
#define DIGIT_BITS 11
#define DIGITS (1 << DIGIT_BITS)
#define LEAST_WORTH_SORTING 512

// By radix: qsort() would take longer than all the reading that it saves.
void frontier_sort(struct frontier *frontier)
{
    if (frontier->count < LEAST_WORTH_SORTING)
        return;

    g_autofree uint64_t *other = g_new(uint64_t, frontier->count);
    uint64_t differing = 0;

    for (size_t i = 0; i < frontier->count; i++)
        differing |= frontier->steps[i] ^ frontier->steps[0];
    frontier->room = frontier->count;
    for (unsigned shift = UNSORTED_BITS; shift < 64; shift += DIGIT_BITS) {
        uint64_t *steps = frontier->steps;
        size_t places[DIGITS + 1] = {};

        if ((differing >> shift) % DIGITS == 0)
            continue;
        for (size_t i = 0; i < frontier->count; i++)
            places[(steps[i] >> shift) % DIGITS + 1]++;
        for (size_t digit = 1; digit < DIGITS; digit++)
            places[digit] += places[digit - 1];
        for (size_t i = 0; i < frontier->count; i++)
            other[places[(steps[i] >> shift) % DIGITS]++] = steps[i];
        frontier->steps = other;
        other = steps;
    }
}

void frontier_clear(struct frontier *frontier)
{
    g_free(frontier->steps);
    *frontier = (struct frontier){};
}
