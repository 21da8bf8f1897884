#include "census/glibc.h"

#include "base/scope.h"

// struct malloc_state, from 2.27. glibc installs no header for these.
#define ARENA_FAST_BINS 16
#define FAST_BIN_COUNT 10
#define ARENA_TOP 96
#define ARENA_LAST_BIN 2128 // never used, and so linked to itself
#define ARENA_NEXT 2160
#define ARENA_BYTES 2200
// heap_info, which starts each heap of the other arenas
#define HEAP_ALIGNMENT (64ULL << 20)
#define HEAP_PREVIOUS 8
#define HEAP_SIZE 16
#define MAX_HEAP_HEADER 64

#define CHUNK_HEAD 16 // of which the first half is the previous chunk's to use
#define LEAST_CHUNK 32
#define PREVIOUS_IN_USE 1
#define IS_MAPPED 2
#define FLAG_BITS 7ULL

#define CACHE_BINS 64
#define MAX_ARENAS 4096
#define MAX_HEAPS (1 << 16)
#define MAX_DATA_BYTES (16 << 20) // of one mapping, to search for the main arena
#define CHUNKS_TO_TRUST 4

struct extent {
    uint64_t start, end;
    uint64_t top; // or 0
};

struct sum {
    uint64_t count, bytes, resident;
};

struct glibc {
    Memory *memory;
    GArray *heaps, *caches;
    unsigned arenas;
    struct sum used, free, cached;
    uint64_t mapped_count;
};

static uint64_t chunk_size(Memory *memory, uint64_t chunk)
{
    return memory_word(memory, chunk + 8) & ~FLAG_BITS;
}

static bool is_other_arena(uint64_t address)
{
    return may_be_pointer(address) && address % HEAP_ALIGNMENT &&
           address % HEAP_ALIGNMENT <= MAX_HEAP_HEADER;
}

static bool is_main_arena(Memory *memory, uint64_t arena)
{
    uint64_t bin = arena + ARENA_LAST_BIN;

    if (memory_word(memory, bin) != bin - CHUNK_HEAD ||
        memory_word(memory, bin + 8) != bin - CHUNK_HEAD)
        return false;
    uint64_t next = memory_word(memory, arena + ARENA_NEXT);
    return (next == arena || is_other_arena(next)) &&
           may_be_pointer(memory_word(memory, arena + ARENA_TOP));
}

// It is in the data of libc or, if that is linked in, of the program.
static uint64_t find_main_arena(Memory *memory)
{
    const GArray *mappings = memory->pages->mappings;

    for (int in_libc = 1; in_libc >= 0; in_libc--)
        array_each(struct mapping, data, mappings) {
            bool is_wanted = in_libc
                                 ? strstr(data->name, "/libc.so") || strstr(data->name, "/libc-")
                                 : data->inode == ((struct mapping *)mappings->data)->inode;
            if (!is_wanted || !data->inode || !data->is_writable || !data->anonymous)
                continue;
            uint64_t end = MIN(data->end, data->start + MAX_DATA_BYTES);
            for (uint64_t at = data->start; at + ARENA_BYTES <= end; at += 8)
                if (pages_spend(memory->pages, 8) && is_main_arena(memory, at))
                    return at;
        }
    return 0;
}

static void add_heap(Glibc *glibc, uint64_t start, uint64_t end, uint64_t top)
{
    struct extent heap = {start, end, top >= start && top < end ? top : 0};

    if (start < end && pages_use(glibc->memory->pages, start) != USE_MALLOC) {
        pages_claim(glibc->memory->pages, start, end - start, USE_MALLOC);
        g_array_append_val(glibc->heaps, heap);
    }
}

static void add_main_heap(Glibc *glibc, uint64_t top)
{
    uint64_t start = 0, end = 0;

    array_each(struct mapping, mapping, glibc->memory->pages->mappings)
        if (g_str_equal(mapping->name, "[heap]")) {
            start = start ? start : mapping->start;
            end = mapping->end;
        }
    // The program's own zeroed data can share the mapping.
    while (start < end && pages_use(glibc->memory->pages, start) == USE_STATIC)
        start += PAGE_BYTES;
    add_heap(glibc, start, end, top);
}

static void add_other_heaps(Glibc *glibc, uint64_t arena, uint64_t top)
{
    Memory *memory = glibc->memory;
    uint64_t heap = ROUND_DOWN(top, HEAP_ALIGNMENT);

    for (int i = 0; i < MAX_HEAPS && glibc->heaps->len < MAX_HEAPS &&
                    memory_word(memory, heap) == arena && pages_spend(memory->pages, PAGE_BYTES);
         i++) {
        bool is_first = heap == ROUND_DOWN(arena, HEAP_ALIGNMENT);
        add_heap(glibc,
                 is_first ? ROUND_UP(arena + ARENA_BYTES, GRAIN) : heap + arena % HEAP_ALIGNMENT,
                 heap + MIN(memory_word(memory, heap + HEAP_SIZE), HEAP_ALIGNMENT), top);
        heap = memory_word(memory, heap + HEAP_PREVIOUS);
    }
}

static bool is_small_chunk(Glibc *glibc, uint64_t chunk, unsigned bin)
{
    return chunk % GRAIN == 0 && pages_use(glibc->memory->pages, chunk) == USE_MALLOC &&
           chunk_size(glibc->memory, chunk) == LEAST_CHUNK + bin * GRAIN;
}

// The next chunk in a bin's list, whose links point `into` chunks; or 0. From 2.32 a link is
// scrambled with its own address.
static uint64_t next_in_bin(Glibc *glibc, uint64_t chunk, unsigned bin, unsigned into)
{
    uint64_t link = chunk + CHUNK_HEAD, plain = memory_word(glibc->memory, link);
    uint64_t unscrambled = plain ^ link >> PAGE_BITS;

    if (!plain || !unscrambled)
        return 0;
    return (is_small_chunk(glibc, unscrambled - into, bin) ? unscrambled : plain) - into;
}

// Their neighbours take these for being in use.
static void mark_fast_bins(Glibc *glibc, uint64_t arena)
{
    for (unsigned bin = 0; bin < FAST_BIN_COUNT; bin++) {
        uint64_t chunk = memory_word(glibc->memory, arena + ARENA_FAST_BINS + bin * 8);
        while (is_small_chunk(glibc, chunk, bin) &&
               pages_mark(glibc->memory->pages, chunk + CHUNK_HEAD, MARK_SEEN))
            chunk = next_in_bin(glibc, chunk, bin, 0);
        glibc->memory->torn += chunk != 0;
    }
}

Glibc *glibc_open(Memory *memory)
{
    uint64_t first = find_main_arena(memory), arena = first;

    if (!first)
        return nullptr;

    Glibc *glibc = g_new(Glibc, 1);
    *glibc = (Glibc){memory, g_array_new(false, false, sizeof(struct extent)),
                     .caches = g_array_new(false, false, sizeof(uint64_t))};
    do {
        uint64_t top = memory_word(memory, arena + ARENA_TOP);
        if (arena == first)
            add_main_heap(glibc, top);
        else
            add_other_heaps(glibc, arena, top);
        mark_fast_bins(glibc, arena);
        arena = memory_word(memory, arena + ARENA_NEXT);
    } while (++glibc->arenas < MAX_ARENAS && arena != first && is_other_arena(arena));
    return glibc;
}

void glibc_free(Glibc *glibc)
{
    if (!glibc)
        return;
    g_array_unref(glibc->heaps);
    g_array_unref(glibc->caches);
    g_free(glibc);
}

static void add_to(Glibc *glibc, struct sum *sum, uint64_t start, uint64_t size)
{
    sum->count++;
    sum->bytes += size;
    sum->resident += pages_resident(glibc->memory->pages, start, size);
}

// Where the next chunk is; the heap's end after the last; 0 if this is no chunk.
static uint64_t next_chunk(Memory *memory, const struct extent *heap, uint64_t chunk)
{
    uint64_t head = memory_word(memory, chunk + 8), size = head & ~FLAG_BITS;
    uint64_t room = heap->end - chunk;

    // A heap that is no longer the newest ends with two stubs.
    if (room <= 3 * CHUNK_HEAD && size < LEAST_CHUNK)
        return heap->end;
    if (head & IS_MAPPED || size % GRAIN || size < LEAST_CHUNK || size >= ADDRESS_LIMIT)
        return 0;
    // The top chunk may have grown since the mappings were read.
    return size <= room ? chunk + size : heap->top && chunk >= heap->top ? heap->end : 0;
}

// After a torn or swapped header: the next place from which several chunks follow each other.
static uint64_t find_chunk(Memory *memory, const struct extent *heap, uint64_t from)
{
    for (uint64_t at = from; at < heap->end && pages_spend(memory->pages, GRAIN); at += GRAIN) {
        if (pages_state(memory->pages, at) < PAGE_SHARED) {
            at = ROUND_DOWN(at, PAGE_BYTES) + PAGE_BYTES - GRAIN;
            continue;
        }
        uint64_t next = at;
        for (int i = 0; i < CHUNKS_TO_TRUST && next && next < heap->end; i++)
            next = next_chunk(memory, heap, next);
        if (next)
            return at;
    }
    return heap->end;
}

// tcache_perthread_struct: a count for each bin, of one byte or from 2.30 of two, and then a list.
static unsigned cache_count_bytes(uint64_t size)
{
    unsigned counts = size - CHUNK_HEAD - CACHE_BINS * 8;
    return size < PAGE_BYTES && (counts == CACHE_BINS || counts == 2 * CACHE_BINS)
               ? counts / CACHE_BINS
               : 0;
}

static void walk_heap(Glibc *glibc, const struct extent *heap, block_visitor visit, void *data)
{
    Memory *memory = glibc->memory;

    // A static program has taken its first thread's storage from the start of the heap.
    for (uint64_t chunk = find_chunk(memory, heap, heap->start), next;
         chunk < heap->end && pages_spend(memory->pages, LEAST_CHUNK); chunk = next) {
        if (!(next = next_chunk(memory, heap, chunk))) {
            memory->torn += pages_state(memory->pages, chunk) != PAGE_SWAPPED;
            next = find_chunk(memory, heap, chunk + GRAIN);
            continue;
        }
        struct heap_block block = {chunk + CHUNK_HEAD, next - chunk - CHUNK_OVERHEAD,
                                   CHUNK_OVERHEAD, HOME_MALLOC};
        if (next == heap->end) {
            add_to(glibc, &glibc->free, chunk, next - chunk);
        } else if (pages_is_marked(memory->pages, block.address, MARK_SEEN) ||
                   !(memory_word(memory, next + 8) & PREVIOUS_IN_USE ||
                     pages_state(memory->pages, next) == PAGE_SWAPPED)) {
            add_to(glibc, &glibc->free, chunk + CHUNK_OVERHEAD, next - chunk);
            pages_mark(memory->pages, block.address, MARK_OWNED);
        } else {
            add_to(glibc, &glibc->used, chunk + CHUNK_OVERHEAD, next - chunk);
            if (cache_count_bytes(next - chunk))
                g_array_append_val(glibc->caches, chunk);
            if (visit)
                visit(data, &block, nullptr);
        }
    }
}

// A chunk of the right size is a thread's cache if each list is as long as its count says.
static bool walk_cache(Glibc *glibc, uint64_t cache, bool takes)
{
    Memory *memory = glibc->memory;
    unsigned width = cache_count_bytes(chunk_size(memory, cache));

    for (unsigned bin = 0; width && bin < CACHE_BINS; bin++) {
        uint64_t counts = cache + CHUNK_HEAD;
        uint64_t entry = memory_word(memory, counts + CACHE_BINS * width + bin * 8);
        uint64_t chunk = entry ? entry - CHUNK_HEAD : 0;
        uint16_t count = 0;

        memory_read(memory, counts + bin * width, &count, width);
        for (;
             count && is_small_chunk(glibc, chunk, bin) && pages_spend(memory->pages, LEAST_CHUNK);
             count--) {
            if (takes && pages_mark(memory->pages, chunk + CHUNK_HEAD, MARK_SEEN)) {
                pages_mark(memory->pages, chunk + CHUNK_HEAD, MARK_OWNED);
                add_to(glibc, &glibc->cached, chunk + CHUNK_OVERHEAD, LEAST_CHUNK + bin * GRAIN);
            }
            chunk = next_in_bin(glibc, chunk, bin, CHUNK_HEAD);
        }
        if (count || chunk)
            return false;
    }
    return width;
}

void glibc_walk_arenas(Glibc *glibc, block_visitor visit, void *data)
{
    array_each(struct extent, heap, glibc->heaps)
        walk_heap(glibc, heap, visit, data);
    array_each(uint64_t, cache, glibc->caches)
        if (walk_cache(glibc, *cache, false))
            walk_cache(glibc, *cache, true);
    pages_unmark_all(glibc->memory->pages, MARK_SEEN);
}

static uint64_t mapped_size(Memory *memory, uint64_t page)
{
    uint64_t head = memory_word(memory, page + 8), size = head - IS_MAPPED;

    return head % PAGE_BYTES == IS_MAPPED && size < ADDRESS_LIMIT && !memory_word(memory, page) &&
                   page + size <= pages_span_end(memory->pages, page)
               ? size
               : 0;
}

uint64_t glibc_walk_mapped(Glibc *glibc, uint64_t page, block_visitor visit, void *data)
{
    uint64_t size = mapped_size(glibc->memory, page);

    if (!size)
        return 0;
    pages_claim(glibc->memory->pages, page, size, USE_MALLOC);
    add_to(glibc, &glibc->used, page, size);
    glibc->mapped_count++;
    if (visit)
        visit(data,
              &(struct heap_block){page + CHUNK_HEAD, size - CHUNK_HEAD, CHUNK_HEAD, HOME_MALLOC},
              nullptr);
    return size;
}

bool glibc_block_at(Glibc *glibc, uint64_t address, struct heap_block *block)
{
    Memory *memory = glibc->memory;

    // A mapped chunk can be asked for before the walk has come to it.
    if (address % GRAIN ||
        (pages_use(memory->pages, address - CHUNK_HEAD) != USE_MALLOC &&
         (address % PAGE_BYTES != CHUNK_HEAD || !mapped_size(memory, address - CHUNK_HEAD))))
        return false;
    uint64_t head = memory_word(memory, address - 8), size = head & ~FLAG_BITS;
    uint32_t overhead = head & IS_MAPPED ? CHUNK_HEAD : CHUNK_OVERHEAD;
    uint64_t chunk = address - CHUNK_HEAD;
    bool is_sound = size >= LEAST_CHUNK && size < ADDRESS_LIMIT &&
                    (size <= PAGE_BYTES || chunk + size <= pages_span_end(memory->pages, chunk));
    *block = (struct heap_block){address, is_sound ? size - overhead : 0, overhead, HOME_MALLOC};
    return true;
}

void glibc_report(const Glibc *glibc, uint64_t resident, uint64_t overhead, Census *census)
{
    struct census_row *heap = census_row(census, TABLE_HEAPS, nullptr, layer_name(LAYER_GLIBC));
    uint64_t count = glibc->used.count - MIN(glibc->cached.count, glibc->used.count);
    uint64_t all_overhead = (count + glibc->mapped_count) * CHUNK_OVERHEAD;
    uint64_t free_resident = glibc->free.resident + glibc->cached.resident;
    uint64_t rest =
        glibc->used.resident - MIN(glibc->cached.resident + resident, glibc->used.resident);
    uint64_t rest_overhead = MIN(all_overhead - MIN(overhead, all_overhead), rest);

    census->about.layers |= LAYER_BIT(LAYER_GLIBC);
    census_add(heap, OF_COUNT, count);
    census_add(heap, OF_BYTES, glibc->used.bytes - glibc->cached.bytes - all_overhead);
    census_add(heap, OF_OVERHEAD, all_overhead);
    census_add(heap, OF_FREE, glibc->free.bytes + glibc->cached.bytes);
    census_add(heap, OF_FREE_RESIDENT, free_resident);
    census_add(heap, OF_CACHED, glibc->cached.bytes);
    census_add(heap, OF_ARENAS, glibc->arenas);
    census_total(census, "malloc_in_use", rest - rest_overhead,
                 resident ? "malloc: in use, but by no object" : "malloc: in use");
    census_total(census, "malloc_overhead", rest_overhead, "malloc: headers of those chunks");
    census_total(census, "malloc_free", free_resident, "malloc: free but held");
}
