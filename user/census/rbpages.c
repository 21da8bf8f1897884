#include "census/rbpages.h"

bool rbpage_at(Rbheap *heap, uint64_t body, struct rbpage *page)
{
    const struct ruby_heap_layout *at = &heap->at;
    uint64_t record = body % at->page_bytes ? 0 : memory_word(heap->memory, body);

    if (!may_be_pointer(record) ||
        (at->page_body && memory_word(heap->memory, record + at->page_body) != body))
        return false;
    *page = (struct rbpage){body, record, memory_word(heap->memory, record + at->page_start),
                            rbheap_short(heap, record + at->page_slot_bytes),
                            rbheap_short(heap, record + at->page_slots)};
    if (!page->slot_bytes)
        return at->page_body && !page->slots;

    uint64_t before = page->start - body, size = page->slot_bytes;
    return size % 8 == 0 && size >= LEAST_SLOT_BYTES && size <= RUBY_MOST_SLOT && before % 8 == 0 &&
           before && before <= 2 * size && at->page_bytes - before - page->slots * size < 2 * size;
}

uint64_t rbpage_claim_transient(Rbheap *heap, uint64_t address)
{
    const struct ruby_heap_layout *at = &heap->at;
    uint64_t size = at->transient_block_bytes;

    if (!size || address % size)
        return 0;
    // One that has never been used has only its link.
    uint64_t next = memory_word(heap->memory, address + at->transient_next);
    uint64_t distance = MAX(next, address) - MIN(next, address);
    if (rbheap_short(heap, address + at->transient_first) != at->transient_magic &&
        (!distance || distance % size || distance >= at->transient_bytes))
        return 0;
    heap->transient += (int64_t)pages_claim(heap->pages, address, size, USE_COUNTED);
    return size;
}

void rboccupancy_add(struct rboccupancy *occupancy, Rbheap *heap, const struct rbpage *page,
                     uint32_t live)
{
    unsigned size = page->slot_bytes / 8;
    uint64_t resident = pages_resident(heap->pages, page->body, heap->at.page_bytes);

    occupancy->resident += resident;
    occupancy->empty_resident += live ? 0 : resident;
    occupancy->most_slots[size] = MAX(occupancy->most_slots[size], page->slots);
    pool_sum_add(&occupancy->sizes[size], live, page->slots);
}

void rboccupancy_report(const struct rboccupancy *occupancy, const Rbheap *heap, Census *census)
{
    struct census_row *all = census_row(census, TABLE_HEAPS, nullptr, layer_name(LAYER_RUBY));
    uint64_t page_bytes = heap->at.page_bytes, overhead = 0, free = 0, sparse = 0;

    census->about.layers |= LAYER_BIT(LAYER_RUBY);
    for (unsigned i = 0; i < RUBY_SLOT_SIZES; i++) {
        const struct pool_sum *sum = &occupancy->sizes[i];
        unsigned size = i * 8;
        if (!sum->blocks && !sum->empty)
            continue;
        g_autofree char *name = size ? g_strdup_printf("%u", size) : g_strdup("any");
        struct census_row *row = census_row(census, TABLE_SIZE_CLASSES, nullptr, name);
        if (size)
            census_add(row, OF_BLOCK, size);
        pool_sum_report(sum, size, row);
        pool_sum_report(sum, size, all);
        overhead += (sum->used + sum->full) * page_bytes - (sum->blocks + sum->free_blocks) * size;
        free += sum->free_blocks * size + sum->empty * page_bytes;
        sparse += sum->free_blocks / MAX(occupancy->most_slots[i], 1);
    }

    uint64_t spare = occupancy->resident - MIN((uint64_t)all->of[OF_BYTES], occupancy->resident);
    uint64_t empty = MIN(occupancy->empty_resident, spare);
    census_add(all, OF_OVERHEAD, overhead);
    census_add(all, OF_FREE, free);
    census_add(all, OF_FREE_RESIDENT, spare - MIN(overhead, spare));
    census_total(census, "ruby_free_slots", spare - empty, "Ruby: free slots in pages in use");
    census_total(census, "ruby_empty_pages", empty, "Ruby: empty pages");
    if (heap->transient > 0)
        census_total(census, "ruby_transient_heap", heap->transient,
                     "Ruby: room for the buffers of young objects");
    census_waste(census, "sparse_pages", all->name, (struct saving){sparse, sparse * page_bytes},
                 "pages that a compaction could empty");
}
