#include "trace/harvest.h"

#include <string.h>

#define read_once(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)

void slot_reading_free(void *data)
{
    struct slot_reading *reading = data;
    for (int row = 0; row < LARGE_ROWS; row++)
        g_free(reading->large[row]);
    g_free(reading);
}

void harvest_add(struct harvest *harvest, enum count_kind kind, enum layer layer, uint64_t what,
                 struct count count)
{
    struct count_key key = {
        .what = what, .process = harvest->process, .kind = kind, .layer = layer};
    g_array_append_val(harvest->keys, key);
    g_array_append_val(harvest->counts, count);
}

static uint64_t take_growth(const __u64 *counter, uint64_t *last)
{
    uint64_t now = read_once(*counter), growth = now > *last ? now - *last : 0;
    *last += growth;
    return growth;
}

static void add_size(struct harvest *harvest, enum bank bank, uint64_t key, struct count count)
{
    struct count *group = &harvest->look->sizes[MIN(g_bit_storage(key), PACE_SIZE_GROUPS - 1)];

    harvest->calls[bank] += count.calls;
    // The sampler has left out the larger ones itself.
    if (key <= EXACT_SIZE_LIMIT && (key < harvest->min_size || key > harvest->max_size))
        return;
    group->calls += count.calls;
    group->bytes += count.bytes;
    harvest_add(harvest, COUNT_SIZE, harvest->layers[bank], key, count);
}

static void take_large(struct harvest *harvest, enum bank bank, const struct count *sum,
                       struct count *last, uint64_t key)
{
    uint64_t calls = last->calls, bytes = last->bytes;
    struct count growth = {take_growth(&sum->calls, &calls), 0};

    if (!growth.calls)
        return;
    growth.bytes = take_growth(&sum->bytes, &bytes);
    *last = (struct count){calls, bytes};
    add_size(harvest, bank, key, growth);
}

void harvest_slot(struct harvest *harvest, struct slot_reading *reading,
                  const struct sampler_shared *shared)
{
    const struct slot *slot = &shared->slots[reading->index];
    enum bank bank = read_once(slot->bank) % BANK_COUNT;
    uint64_t oversize = take_growth(&slot->oversize, &reading->oversize);

    if (oversize)
        harvest_add(harvest, COUNT_OVERSIZE, harvest->layers[bank], 0, (struct count){oversize, 0});
    for (uint64_t size = 0; size <= EXACT_SIZE_LIMIT; size++) {
        uint64_t calls = take_growth(&slot->small[size], &reading->small[size]);
        if (calls)
            add_size(harvest, bank, size, (struct count){calls, calls * size});
    }
    for (uint32_t row = 0; row < LARGE_ROWS; row++) {
        uint32_t top_bit = FIRST_LARGE_BIT + row;
        for (uint32_t strip = 0; strip < ROW_STRIPS; strip++) {
            uint32_t index = read_once(slot->strips[row][strip]), first = strip * STRIP_COLUMNS;
            if (!is_strip(index))
                continue;
            if (!reading->large[row])
                reading->large[row] = g_new0(struct count, LARGE_COLUMNS);
            for (uint32_t i = 0; i < STRIP_COLUMNS; i++)
                take_large(harvest, bank, &shared->strips[index][i],
                           &reading->large[row][first + i], large_key(top_bit, first + i));
        }
        take_large(harvest, bank, &slot->powers[row], &reading->powers[row],
                   large_key(top_bit, LARGE_COLUMNS - 1));
    }
}
