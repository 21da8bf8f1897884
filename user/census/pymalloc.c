#include "census/pymalloc.h"

#include "base/units.h"
#include "census/pools.h"

#define CLASS_COUNT 32
#define MAX_POOL_BYTES (16 << 10)
#define MARGIN 256 // around a pool's copy, for a visitor to read into
#define ATTEMPTS 3
#define NEARLY_EMPTY 10 // an arena with at most one part in so many in use

// The same in every version, but in no header before 3.12.
struct pool_header {
    uint32_t count, padding;
    uint64_t free_block, next, previous;
    uint32_t arena, size_class, next_offset, max_next_offset;
};

struct arena {
    uint64_t start; // of its first pool
    uint32_t index;
    uint64_t live, resident;
};

struct pymalloc {
    Memory *memory;
    uint64_t pool_bytes, arena_bytes;
    struct pool_sum classes[CLASS_COUNT];
    struct arena arena; // the one that is being walked
    uint64_t arenas, live, resident, empty_resident;
    struct saving pinned;
    uint64_t pinned_live;
    uint8_t is_free[MAX_POOL_BYTES / GRAIN];
    uint8_t copy[MARGIN + MAX_POOL_BYTES + MARGIN];
};

Pymalloc *pymalloc_new(Memory *memory, unsigned pool_bits, unsigned arena_bits)
{
    Pymalloc *pymalloc = g_new0(Pymalloc, 1);

    pymalloc->memory = memory;
    pymalloc->pool_bytes = 1ULL << pool_bits;
    pymalloc->arena_bytes = 1ULL << arena_bits;
    g_assert(pymalloc->pool_bytes <= MAX_POOL_BYTES);
    return pymalloc;
}

void pymalloc_free(Pymalloc *pymalloc)
{
    g_free(pymalloc);
}

static unsigned capacity(const Pymalloc *pymalloc, unsigned size)
{
    return (unsigned)(pymalloc->pool_bytes - sizeof(struct pool_header)) / size;
}

// Returns the size of its blocks, or 0 if it is no pool.
static unsigned read_header(Pymalloc *pymalloc, uint64_t pool, struct pool_header *header)
{
    memory_read(pymalloc->memory, pool, header, sizeof(*header));
    unsigned size = (header->size_class + 1) * GRAIN;
    bool is_pool = header->size_class < CLASS_COUNT &&
                   header->max_next_offset == pymalloc->pool_bytes - size &&
                   header->next_offset > sizeof(*header) &&
                   header->next_offset <= pymalloc->pool_bytes &&
                   (header->next_offset - sizeof(*header)) % size == 0 &&
                   header->count <= capacity(pymalloc, size) &&
                   (!header->free_block || header->free_block - pool < pymalloc->pool_bytes);
    return is_pool ? size : 0;
}

unsigned pymalloc_peek(Pymalloc *pymalloc, uint64_t address)
{
    struct pool_header header;
    uint64_t pool = ROUND_DOWN(address, pymalloc->pool_bytes);
    unsigned size = read_header(pymalloc, pool, &header);

    if (size)
        pages_claim(pymalloc->memory->pages, pool, pymalloc->pool_bytes, USE_POOL + size / GRAIN);
    return size;
}

// Whether the free blocks and the count add up.
static bool copy_pool(Pymalloc *pymalloc, uint64_t pool, const struct pool_header *header,
                      unsigned size)
{
    uint8_t *copy = pymalloc->copy + MARGIN;
    unsigned live = (header->next_offset - sizeof(*header)) / size;

    memset(pymalloc->is_free, 0, sizeof(pymalloc->is_free));
    if (!memory_read(pymalloc->memory, pool, copy, header->next_offset))
        return false;
    for (uint64_t block = header->free_block; block; live--) {
        uint64_t offset = block - pool;
        if (offset >= header->next_offset || offset % GRAIN || pymalloc->is_free[offset / GRAIN])
            return false;
        pymalloc->is_free[offset / GRAIN] = true;
        block = word_in(copy, (ptrdiff_t)offset);
    }
    return live == header->count;
}

static void close_arena(Pymalloc *pymalloc)
{
    struct arena *arena = &pymalloc->arena;

    if (!arena->start)
        return;
    pymalloc->arenas++;
    pymalloc->live += arena->live;
    pymalloc->resident += arena->resident;
    // The arena that is being filled has little in it too, but has not touched the rest.
    if (arena->live && arena->live * NEARLY_EMPTY <= arena->resident) {
        pymalloc->pinned.count++;
        pymalloc->pinned_live += arena->live;
        pymalloc->pinned.bytes += arena->resident - arena->live;
    }
    *arena = (struct arena){};
}

static void count_pool(Pymalloc *pymalloc, uint64_t pool, const struct pool_header *header,
                       unsigned size)
{
    struct arena *arena = &pymalloc->arena;
    uint64_t resident = pages_resident(pymalloc->memory->pages, pool, pymalloc->pool_bytes);

    pages_claim(pymalloc->memory->pages, pool, pymalloc->pool_bytes, USE_POOL + size / GRAIN);
    // Each interpreter numbers its own arenas, so the index alone does not tell them apart.
    if (header->arena != arena->index || pool >= arena->start + pymalloc->arena_bytes) {
        close_arena(pymalloc);
        *arena = (struct arena){.start = pool, .index = header->arena};
    }
    arena->live += (uint64_t)header->count * size;
    arena->resident += resident;
    pymalloc->empty_resident += header->count ? 0 : resident;
    pool_sum_add(&pymalloc->classes[header->size_class], header->count, capacity(pymalloc, size));
}

uint64_t pymalloc_walk_pool(Pymalloc *pymalloc, uint64_t page, block_visitor visit, void *data)
{
    Memory *memory = pymalloc->memory;
    struct pool_header header;
    unsigned size = 0;

    for (int attempt = 1; page % pymalloc->pool_bytes == 0; attempt++) {
        size = read_header(pymalloc, page, &header);
        if (!size || !header.count || copy_pool(pymalloc, page, &header, size))
            break;
        if (attempt == ATTEMPTS) {
            memory->torn++;
            break;
        }
        memory_forget(memory, page, pymalloc->pool_bytes);
    }
    if (!size)
        return 0;
    count_pool(pymalloc, page, &header, size);
    pages_spend(memory->pages, pymalloc->pool_bytes);

    struct heap_block block = {.usable = size, .home = HOME_POOL};
    for (unsigned offset = sizeof(header); header.count && offset < header.next_offset;
         offset += size) {
        block.address = page + offset;
        if (!pymalloc->is_free[offset / GRAIN])
            visit(data, &block, pymalloc->copy + MARGIN + offset);
    }
    return pymalloc->pool_bytes;
}

bool pymalloc_finish(Pymalloc *pymalloc)
{
    close_arena(pymalloc);
    return pymalloc->arenas;
}

void pymalloc_report(const Pymalloc *pymalloc, uint64_t charged, Census *census)
{
    if (!pymalloc->arenas)
        return;

    struct census_row *heap = census_row(census, TABLE_HEAPS, nullptr, layer_name(LAYER_PYMALLOC));
    uint64_t live = MIN(pymalloc->live, pymalloc->resident);
    uint64_t free = pymalloc->resident - live, empty = MIN(pymalloc->empty_resident, free);

    census->about.layers |= LAYER_BIT(LAYER_PYMALLOC);
    for (unsigned i = 0; i < CLASS_COUNT; i++) {
        const struct pool_sum *sum = &pymalloc->classes[i];
        unsigned size = (i + 1) * GRAIN;
        g_autofree char *name = g_strdup_printf("%u", size);
        if (!sum->blocks && !sum->empty)
            continue;
        struct census_row *row = census_row(census, TABLE_SIZE_CLASSES, nullptr, name);
        census_add(row, OF_BLOCK, size);
        pool_sum_report(sum, size, row);
        pool_sum_report(sum, size, heap);
        census_add(heap, OF_OVERHEAD,
                   (sum->used + sum->full) *
                       (pymalloc->pool_bytes - capacity(pymalloc, size) * size));
    }
    census_add(heap, OF_ARENAS, pymalloc->arenas);
    census_add(heap, OF_FREE,
               pymalloc->arenas * pymalloc->arena_bytes - pymalloc->live - heap->of[OF_OVERHEAD]);
    census_add(heap, OF_FREE_RESIDENT, free - MIN((uint64_t)heap->of[OF_OVERHEAD], free));
    census_total(census, "pymalloc_in_use", live - MIN(charged, live),
                 "pymalloc: free lists, and other blocks of no object");
    census_total(census, "pymalloc_free_blocks", free - empty, "pymalloc: room in pools in use");
    census_total(census, "pymalloc_empty_pools", empty, "pymalloc: empty pools");

    g_autofree char *meaning = g_strdup_printf("nearly empty arenas, pinned by %s of live blocks",
                                               format_bytes((double)pymalloc->pinned_live).text);
    census_waste(census, "pinned_arenas", heap->name, pymalloc->pinned, meaning);
}
