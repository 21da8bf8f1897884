// Walks the slots of a Ruby heap, and finds the buffers of the object in each.
#include "census/rbbuffers.h"
#include "census/rbpages.h"

#include "base/scope.h"

#define MAX_VALUE 200 // characters
#define MAX_ITEMS (1ULL << 40)

typedef struct rbtally {
    Rbheap heap;
    Rbtypes *types;
    Duplicates *duplicates;
    Rbbuffers *buffers;
    GArray *pages; // which must wait until all of malloc's chunks are known
    struct rboccupancy occupancy;
    uint64_t count;
    uint8_t copy[RUBY_MOST_PAGE + HASH_OVERRUN];
} Rbtally;

struct slot {
    uint64_t address, flags;
    const uint8_t *copy;
    uint32_t bytes;
    struct rbtype *type;
};

static void *open_tally(const struct census_reading *reading, const LoadedCode *file,
                        const LoadedCode *program)
{
    Rbheap heap;

    if (!rbheap_open(&heap, reading, file, program))
        return nullptr;

    Rbtally *tally = g_new0(Rbtally, 1);
    tally->heap = heap;
    tally->types = rbtypes_new(&tally->heap);
    tally->duplicates = duplicates_new(heap.memory);
    tally->buffers = rbbuffers_new(tally->types, tally->duplicates);
    tally->pages = g_array_new(false, false, sizeof(struct rbpage));
    return tally;
}

static void close_tally(void *self)
{
    Rbtally *tally = self;

    g_array_unref(tally->pages);
    rbbuffers_free(tally->buffers);
    duplicates_free(tally->duplicates);
    rbtypes_free(tally->types);
    g_free(tally);
}

static void add_block(void *self, const struct heap_block *block, const uint8_t *)
{
    pages_mark(((Rbtally *)self)->heap.pages, block->address, MARK_LOOSE);
}

static uint64_t try_page(void *self, uint64_t address)
{
    Rbtally *tally = self;
    Rbheap *heap = &tally->heap;
    struct rbpage page;

    if (!rbpage_at(heap, address, &page))
        return rbpage_claim_transient(heap, address);
    pages_claim(heap->pages, address, heap->at.page_bytes, USE_COUNTED);
    pages_mark(heap->pages, page.record, MARK_OWNED);
    g_array_append_val(tally->pages, page);
    return heap->at.page_bytes;
}

// Each of the following returns whether the object's contents are outside its slot.

static bool add_items(Rbtally *tally, const struct slot *slot, uint32_t pointer, uint64_t count)
{
    rbbuffers_add(tally->buffers, &(struct rbbuffer){word_in(slot->copy, pointer),
                                                     count < MAX_ITEMS ? count * 8 : UINT64_MAX,
                                                     .type = slot->type});
    return count;
}

static bool add_table(Rbtally *tally, const struct slot *slot, uint32_t pointer)
{
    rbbuffers_add(tally->buffers,
                  &(struct rbbuffer){word_in(slot->copy, pointer), tally->heap.at.table_bytes,
                                     slot->type, .kind = BUFFER_TABLE});
    return true;
}

static bool add_object(Rbtally *tally, const struct slot *slot)
{
    Rbheap *heap = &tally->heap;
    const struct ruby_heap_layout *at = &heap->at;
    uint64_t shape = rbflags_shape(slot->flags);

    if (at->shapeless_mask &&
        (slot->flags >> RUBY_SHAPE_SHIFT & at->shapeless_mask) == at->shapeless_value)
        return add_table(tally, slot, at->object_variables);
    if ((slot->flags & at->object_spill_mask) != at->object_spill_value)
        return false;
    if (at->object_room)
        return add_items(tally, slot, at->object_variables, half_in(slot->copy, at->object_room));
    return add_items(tally, slot, at->object_variables,
                     rbheap_short(heap, rbheap_shape_field(heap, shape, at->shape_room)));
}

// Whether a length and the room for it can be true.
static bool is_sound(Rbtally *tally, uint64_t length, uint64_t room)
{
    bool fits = length <= room && room < MAX_ITEMS;

    tally->heap.memory->torn += !fits;
    return fits;
}

static bool add_string(Rbtally *tally, const struct slot *slot)
{
    const struct ruby_heap_layout *at = &tally->heap.at;
    Duplicates *duplicates = tally->duplicates;

    if (!(slot->flags & at->string_spill_flag)) {
        uint64_t length = rbstring_embedded_length(&tally->heap, slot->copy);
        if (is_sound(tally, length, slot->bytes - at->string_embedded))
            duplicates_add(duplicates,
                           duplicates_hash(duplicates, duplicates_start(duplicates, length),
                                           slot->copy + at->string_embedded, length),
                           slot->address + at->string_embedded, slot->bytes);
        return false;
    }
    uint64_t length = word_in(slot->copy, at->string_length),
             room = word_in(slot->copy, at->string_room);
    if (!(slot->flags & at->string_borrow_flags) && is_sound(tally, length, room))
        rbbuffers_add(tally->buffers,
                      &(struct rbbuffer){word_in(slot->copy, at->string_text), room + 1, slot->type,
                                         room - length, slot->bytes, BUFFER_TEXT});
    return true;
}

static bool add_array(Rbtally *tally, const struct slot *slot)
{
    const struct ruby_heap_layout *at = &tally->heap.at;
    uint64_t length = word_in(slot->copy, at->array_length);
    // One that lends its items to others counts those where the room was.
    uint64_t room =
        slot->flags & at->array_lend_flags ? length : word_in(slot->copy, at->array_room);

    if (slot->flags & at->array_embed_flag)
        return false;
    if (!(slot->flags & at->array_borrow_flags) && is_sound(tally, length, room))
        rbbuffers_add(tally->buffers,
                      &(struct rbbuffer){word_in(slot->copy, at->array_items), room * 8, slot->type,
                                         .spare = (room - length) * 8});
    return true;
}

static bool add_struct(Rbtally *tally, const struct slot *slot)
{
    const struct ruby_heap_layout *at = &tally->heap.at;

    return !(slot->flags & at->struct_embed_flags) &&
           add_items(tally, slot, at->struct_items, word_in(slot->copy, at->struct_length));
}

static bool add_hash(Rbtally *tally, const struct slot *slot)
{
    const struct ruby_heap_layout *at = &tally->heap.at;
    bool is_large = slot->flags & at->hash_large_flag;

    if (at->hash_table) {
        if (is_large && is_sound(tally, at->hash_table + at->table_bytes, slot->bytes))
            rbbuffers_add_table(tally->buffers, slot->type, slot->copy + at->hash_table);
        return is_large;
    }
    return is_large ? add_table(tally, slot, at->hash_pointer)
                    : word_in(slot->copy, at->hash_pointer) &&
                          add_items(tally, slot, at->hash_pointer, at->hash_small_bytes / 8);
}

static bool add_contents(Rbtally *tally, const struct slot *slot)
{
    switch (slot->type->internal) {
    case TYPE_OBJECT:
        return add_object(tally, slot);
    case TYPE_STRING:
        return add_string(tally, slot);
    case TYPE_ARRAY:
        return add_array(tally, slot);
    case TYPE_STRUCT:
        return add_struct(tally, slot);
    case TYPE_HASH:
        return add_hash(tally, slot);
    default:
        if (slot->type->is_opaque)
            rbbuffers_add_guesses(tally->buffers, slot->type, slot->copy + RUBY_CLASS_AT,
                                  slot->bytes - RUBY_CLASS_AT);
        return false;
    }
}

static void walk_page(Rbtally *tally, const struct rbpage *page)
{
    Rbheap *heap = &tally->heap;
    size_t size = (size_t)page->slots * page->slot_bytes;
    uint32_t live = 0;

    memory_read(heap->memory, page->start, tally->copy, size);
    for (size_t at = 0; at < size; at += page->slot_bytes) {
        struct slot slot = {page->start + at, word_in(tally->copy, (ptrdiff_t)at + RUBY_FLAGS_AT),
                            tally->copy + at, .bytes = page->slot_bytes};
        if (!rbflags_type(slot.flags))
            continue;
        if (!(slot.type = rbtypes_find(tally->types, slot.copy))) {
            heap->memory->torn++;
            continue;
        }
        live++;
        slot.type->count++;
        slot.type->slot_bytes += slot.bytes;
        slot.type->spilled += add_contents(tally, &slot);
    }
    tally->count += live;
    rboccupancy_add(&tally->occupancy, heap, page, live);
    rbbuffers_keep_up(tally->buffers);
}

// A string that has its own text ends it with a zero.
static char *read_value(void *memory, uint64_t text)
{
    char bytes[4 * MAX_VALUE + 2] = "";

    memory_read(memory, text, bytes, sizeof(bytes) - 1);
    char *end = bytes;
    for (int i = 0; i < MAX_VALUE && *end; i++)
        end = g_utf8_find_next_char(end, nullptr);
    return g_strdup_printf("%.*s%s", (int)(end - bytes), bytes, *end ? "..." : "");
}

static struct malloc_share report(void *self, struct census_reading *reading)
{
    Rbtally *tally = self;
    Census *census = reading->census;

    array_each(struct rbpage, page, tally->pages)
        if (pages_spend(tally->heap.pages, tally->heap.at.page_bytes))
            walk_page(tally, page);

    census->coverage = "heap";
    notices_add(
        census->notices, "unswept_garbage",
        "garbage counts until Ruby has swept it, so the figures rise and fall between collections");
    struct malloc_share share = rbbuffers_finish(tally->buffers, census);
    rbtypes_report(tally->types, census);
    rboccupancy_report(&tally->occupancy, &tally->heap, census);
    duplicates_report(tally->duplicates, "String",
                      reading->options->shows_values ? read_value : nullptr, reading->memory,
                      census);
    return share;
}

static uint64_t progress(const void *self)
{
    return ((const Rbtally *)self)->count;
}

const struct reader ruby_reader = {
    "/libruby", open_tally, add_block, try_page, report, close_tally, progress,
};
