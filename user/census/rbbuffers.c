#include "census/rbbuffers.h"

#include "base/scope.h"

// With a page's more, and two for each that is a table, they can still be numbered in a frontier.
#define BATCH (1U << (HOLDER_BITS - 2))
#define MANY_NEAR 12
#define MAX_TABLE_POWER 40

struct rbbuffers {
    Rbheap *heap;
    Rbtypes *types;
    Duplicates *duplicates;
    struct rbbuffer *waiting;
    size_t count;
    struct frontier order;   // of those that wait, by their indexes
    struct frontier guesses; // by the indexes of their types
    enum layer other_malloc; // that serves what is not in glibc's heap
    uint64_t in_glibc, elsewhere;
    struct malloc_share share;
};

Rbbuffers *rbbuffers_new(Rbtypes *types, Duplicates *duplicates)
{
    Rbbuffers *buffers = g_new(Rbbuffers, 1);

    *buffers = (Rbbuffers){types->heap, types, duplicates,
                           g_new(struct rbbuffer, 1U << HOLDER_BITS), .other_malloc = LAYER_MALLOC};
    array_each(struct mapping, mapping, types->heap->pages->mappings)
        if (strstr(mapping->name, "/libjemalloc"))
            buffers->other_malloc = LAYER_JEMALLOC;
    return buffers;
}

void rbbuffers_free(Rbbuffers *buffers)
{
    if (!buffers)
        return;
    frontier_clear(&buffers->order);
    frontier_clear(&buffers->guesses);
    g_free(buffers->waiting);
    g_free(buffers);
}

// Returns what it costs.
static inline uint64_t charge(Rbbuffers *buffers, struct rbtype *type,
                              const struct heap_block *block, uint64_t requested)
{
    uint64_t bytes = block->usable + block->overhead;
    uint64_t resident =
        pages_resident(buffers->heap->pages, block->address - block->overhead, bytes);

    type->malloc_bytes += requested;
    type->rounding_bytes += bytes - requested;
    type->nonresident += bytes - resident;
    buffers->share.resident += block->home == HOME_MALLOC ? resident : 0;
    buffers->heap->transient -= block->home == HOME_POOL ? (int64_t)resident : 0;
    buffers->share.overhead += block->overhead;
    return bytes;
}

// The same for a buffer, in the block that has been found for it. 0 if it cannot be in that.
static inline uint64_t settle(Rbbuffers *buffers, const struct rbbuffer *buffer,
                              const struct heap_block *block)
{
    if (buffer->size - buffer->spare > block->usable)
        return 0;
    if (block->overhead) {
        pages_mark(buffers->heap->pages, block->address, MARK_OWNED);
        buffers->in_glibc++;
    }
    // Ruby can shrink a frozen array's buffer, and leave its old room on record.
    if (buffer->size > block->usable)
        return charge(buffers, buffer->type, block, buffer->size - buffer->spare);
    buffer->type->unused.count += buffer->spare != 0;
    buffer->type->unused.bytes += buffer->spare;
    return charge(buffers, buffer->type, block, buffer->size);
}

void rbbuffers_add(Rbbuffers *buffers, const struct rbbuffer *buffer)
{
    struct heap_block block;

    if (!buffer->size || !buffer->address)
        return;
    if (!may_be_pointer(buffer->address) || buffer->size >= ADDRESS_LIMIT) {
        buffers->heap->memory->torn++;
        return;
    }
    if (buffer->kind == BUFFER_PLAIN &&
        glibc_block_by_marks(buffers->heap->pages, buffer->address, &block) &&
        settle(buffers, buffer, &block))
        return;
    frontier_add(&buffers->order, buffer->address, buffers->count);
    buffers->waiting[buffers->count++] = *buffer;
}

void rbbuffers_add_table(Rbbuffers *buffers, struct rbtype *type, const uint8_t *table)
{
    const struct ruby_heap_layout *at = &buffers->heap->at;
    unsigned entries = table[at->table_entry_power];
    unsigned bins = table[at->table_bin_power] + table[at->table_bin_width];

    if (MAX(entries, bins) > MAX_TABLE_POWER) {
        buffers->heap->memory->torn++;
        return;
    }
    rbbuffers_add(buffers,
                  &(struct rbbuffer){word_in(table, at->table_entries),
                                     (uint64_t)at->table_entry_bytes << entries, .type = type});
    rbbuffers_add(buffers,
                  &(struct rbbuffer){word_in(table, at->table_bins), 1ULL << bins, .type = type});
}

static bool is_ownerless(Pages *pages, uint64_t address)
{
    return pages_is_marked(pages, address, MARK_LOOSE) &&
           !pages_is_marked(pages, address, MARK_OWNED);
}

void rbbuffers_add_guesses(Rbbuffers *buffers, const struct rbtype *type, const uint8_t *words,
                           size_t size)
{
    for (size_t at = 0; at + 8 <= size; at += 8) {
        uint64_t word = word_in(words, (ptrdiff_t)at);
        if (may_be_pointer(word) && word % GRAIN == 0 && is_ownerless(buffers->heap->pages, word))
            frontier_add(&buffers->guesses, word, type->index);
    }
}

// False if nothing of that size can be there.
static bool find_block(Rbbuffers *buffers, uint64_t address, uint64_t size,
                       struct heap_block *block)
{
    Rbheap *heap = buffers->heap;

    if (address % GRAIN == 0 && pages_is_marked(heap->pages, address, MARK_LOOSE) &&
        glibc_block_at(heap->glibc, address, block))
        return true;
    // The transient heap is a mapping of its own in 3.1, and one large chunk in 3.2.
    unsigned use = pages_use(heap->pages, address);
    if (use == USE_COUNTED || use == USE_MALLOC) {
        *block = (struct heap_block){address, size, 0, use == USE_MALLOC ? HOME_MALLOC : HOME_POOL};
    } else {
        *block = (struct heap_block){address,
                                     ROUND_UP(size_by_class(buffers->other_malloc, size).usable, 8),
                                     0, HOME_ELSEWHERE};
        buffers->elsewhere++;
    }
    return size <= PAGE_BYTES || address + size <= pages_span_end(heap->pages, address);
}

// Returns what it costs; 0 if it is not there.
static uint64_t own(Rbbuffers *buffers, const struct rbbuffer *buffer)
{
    Memory *memory = buffers->heap->memory;
    struct heap_block block;
    uint64_t bytes = find_block(buffers, buffer->address, buffer->size, &block)
                         ? settle(buffers, buffer, &block)
                         : 0;

    memory->torn += !bytes && pages_state(memory->pages, buffer->address) != PAGE_SWAPPED;
    return bytes;
}

static void read_table(Rbbuffers *buffers, const struct rbbuffer *buffer)
{
    Rbheap *heap = buffers->heap;
    const struct ruby_heap_layout *at = &heap->at;
    uint8_t table[RUBY_MOST_SLOT];

    memory_read(heap->memory, buffer->address, table, at->table_bytes);
    // Only an st_table has a type, which is static.
    if (!at->id_table_bytes ||
        pages_use(heap->pages, word_in(table, at->table_type)) == USE_STATIC) {
        if (own(buffers, buffer))
            rbbuffers_add_table(buffers, buffer->type, table);
    } else if (own(buffers,
                   &(struct rbbuffer){buffer->address, at->id_table_bytes, .type = buffer->type})) {
        rbbuffers_add(buffers, &(struct rbbuffer){word_in(table, at->id_table_items),
                                                  (uint64_t)half_in(table, 0) * at->id_item_bytes,
                                                  .type = buffer->type});
    }
}

static void read_buffer(Rbbuffers *buffers, const struct rbbuffer *buffer)
{
    Duplicates *duplicates = buffers->duplicates;

    if (buffer->kind == BUFFER_TABLE) {
        read_table(buffers, buffer);
        return;
    }
    uint64_t bytes = own(buffers, buffer);
    if (!bytes || buffer->kind != BUFFER_TEXT)
        return;
    uint64_t length = buffer->size - buffer->spare - 1, hash = duplicates_start(duplicates, length);
    if (duplicates_read(duplicates, buffer->address, length, &hash, nullptr, nullptr))
        duplicates_add(duplicates, hash, buffer->address, ROUND_UP(buffer->slot_bytes + bytes, 8));
}

// Where many steps are near each other, all of that memory is cheaper than its pages one by one.
static void look_ahead(Rbbuffers *buffers, const struct frontier *order, size_t i)
{
    uint64_t near = step_address(order->steps[i]) >> NEAR_BITS;

    if (i + MANY_NEAR >= order->count)
        return;
    __builtin_prefetch(&buffers->waiting[step_holder(order->steps[i + MANY_NEAR])]);
    if ((!i || step_address(order->steps[i - 1]) >> NEAR_BITS != near) &&
        step_address(order->steps[i + MANY_NEAR]) >> NEAR_BITS == near)
        memory_expect(buffers->heap->memory, near << NEAR_BITS, 1 << NEAR_BITS);
}

static void read_waiting(Rbbuffers *buffers)
{
    while (buffers->order.count) {
        struct frontier order = buffers->order;

        buffers->order = (struct frontier){};
        frontier_sort(&order);
        for (size_t i = 0; i < order.count && pages_spend(buffers->heap->pages, GRAIN); i++) {
            look_ahead(buffers, &order, i);
            read_buffer(buffers, &buffers->waiting[step_holder(order.steps[i])]);
        }
        frontier_clear(&order);
    }
    buffers->count = 0;
}

void rbbuffers_keep_up(Rbbuffers *buffers)
{
    if (buffers->count >= BATCH)
        read_waiting(buffers);
}

static void adopt(Rbbuffers *buffers, struct rbtype *type, uint64_t address)
{
    Rbheap *heap = buffers->heap;
    uint8_t words[MAX_NODE_BYTES];
    struct heap_block block;

    if (!pages_mark(heap->pages, address, MARK_OWNED) ||
        !glibc_block_at(heap->glibc, address, &block))
        return;
    charge(buffers, type, &block, block.usable);
    if (block.usable <= sizeof(words) && memory_read(heap->memory, address, words, block.usable))
        rbbuffers_add_guesses(buffers, type, words, block.usable);
}

// Level by level, so that a chunk goes to the object that is nearest to it.
static void adopt_all(Rbbuffers *buffers)
{
    while (buffers->guesses.count) {
        struct frontier level = buffers->guesses;

        buffers->guesses = (struct frontier){};
        frontier_sort(&level);
        for (size_t i = 0; i < level.count && pages_spend(buffers->heap->pages, GRAIN); i++)
            adopt(buffers, buffers->types->all->pdata[step_holder(level.steps[i])],
                  step_address(level.steps[i]));
        frontier_clear(&level);
    }
}

struct malloc_share rbbuffers_finish(Rbbuffers *buffers, Census *census)
{
    read_waiting(buffers);
    adopt_all(buffers);
    if (buffers->elsewhere > buffers->in_glibc)
        notices_add(
            census->notices, "other_malloc",
            "its malloc is not glibc's, so rounding is computed, and classes, code and "
            "objects written in C count only as their slots; the rest of that heap is unexplained");
    return buffers->share;
}
