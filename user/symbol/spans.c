#include "symbol/spans.h"

#include "base/scope.h"

#define MOST_OVERLAPS 4096

GArray *spans_new(void)
{
    return g_array_new(false, false, sizeof(struct span));
}

void spans_add(GArray *spans, uint64_t start, uint64_t end, unsigned value)
{
    g_array_append_val(spans, ((struct span){start, end, value, 0}));
}

static int compare_starts(const void *left, const void *right)
{
    const struct span *a = left, *b = right;
    return COMPARE(a->start, b->start);
}

void spans_seal(GArray *spans)
{
    g_array_sort(spans, compare_starts);
    struct span *all = (void *)spans->data;
    for (unsigned i = 0; i < spans->len; i++) {
        unsigned below = i;
        while (below && all[below - 1].end <= all[i].start)
            below = all[below - 1].below;
        all[i].below = below;
    }
}

const struct span *spans_find(const GArray *spans, uint64_t address)
{
    const struct span *all = (void *)spans->data, *best = nullptr;
    unsigned next = count_leading(i, spans->len, all[i].start <= address);

    for (unsigned steps = 0; next && steps < MOST_OVERLAPS; steps++, next = all[next - 1].below)
        if (address < all[next - 1].end && (!best || all[next - 1].value > best->value))
            best = &all[next - 1];
    return best;
}
