// An object that C code defines may own buffers that nothing describes. It is given the live blocks
// that it points at and that have no other owner, and those that they point at in turn.
#include "census/pyshape.h"

#define MAX_FIELD_BYTES 4096

// Reads an object's fields, and returns how many words they are.
static size_t read_fields(Pyheap *heap, const struct pyobject *object, uint64_t *words)
{
    const struct pytype *type = object->type;
    uint64_t end = MIN(type->basic, MAX_FIELD_BYTES);

    end = MIN(end, object->block.usable - MIN(type->before, object->block.usable));
    if (end <= type->fields)
        return 0;
    memory_read(heap->memory, object->address + type->fields, words, end - type->fields);
    return (end - type->fields) / 8;
}

bool pyshape_may_adopt(Pyheap *heap, const struct pyobject *object)
{
    uint64_t words[MAX_FIELD_BYTES / 8];

    for (size_t i = read_fields(heap, object, words); i--;)
        if (may_be_pointer(words[i]) && words[i] % GRAIN == 0 &&
            !pages_region(heap->pages, words[i])->is_empty &&
            pages_use(heap->pages, words[i]) != USE_STATIC)
            return true;
    return false;
}

static void take_loose(Pyheap *heap, const uint64_t *words, size_t count, GArray **taken)
{
    for (size_t i = 0; i < count; i++) {
        if (!may_be_pointer(words[i]) || words[i] % GRAIN)
            continue;
        uint64_t start = heap->has_guards ? pyheap_block_start(heap, words[i]) : words[i];
        if (pages_is_marked(heap->pages, start, MARK_LOOSE) &&
            !pages_is_marked(heap->pages, start, MARK_OWNED) &&
            pages_mark(heap->pages, start, MARK_ADOPTED)) {
            *taken = *taken ? *taken : g_array_new(false, false, sizeof(uint64_t));
            g_array_append_val(*taken, start);
        }
    }
}

void pyshape_adopt(Pyheap *heap, const struct pyobject *object, struct shape *shape)
{
    uint64_t words[MAX_FIELD_BYTES / 8];
    g_autoptr(GArray) taken = nullptr;

    take_loose(heap, words, read_fields(heap, object, words), &taken);
    while (taken && taken->len && pages_spend(heap->pages, GRAIN)) {
        struct heap_block block;

        pyheap_block_at(heap, g_array_index(taken, uint64_t, taken->len - 1), &block);
        g_array_set_size(taken, taken->len - 1);
        shape_charge(heap, shape, &block, block.usable);
        shape->cost.payload += block.usable;
        // Only what the collector knows of can hold references.
        if (object->type->flags & GC_FLAG)
            pyheap_refer_to_all(heap, run_of_guesses(block.address, block.usable / 8));
        if (block.usable <= MAX_NODE_BYTES &&
            memory_read(heap->memory, block.address, words, block.usable))
            take_loose(heap, words, block.usable / 8, &taken);
    }
}
