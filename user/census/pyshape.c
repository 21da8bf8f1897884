// Measures an object's own block, and passes on its references.
#include "census/pyshape.h"

#define DIGIT_BYTES 4
#define TAG_BITS 3ULL // of a reference in a frame; all are set in what is a number instead

bool shape_charge_unpooled(Pyheap *heap, struct shape *shape, const struct heap_block *block,
                           uint64_t requested)
{
    uint64_t start = block->address - block->overhead, bytes = block->usable + block->overhead;

    if (block->home == HOME_STATIC)
        return true;
    if (block->home == HOME_ELSEWHERE) {
        if (requested > PAGE_BYTES && start + requested > pages_span_end(heap->pages, start))
            return false;
        bytes = ROUND_UP(heap->is_free_threaded ? size_by_class(LAYER_MIMALLOC, requested).usable
                                                : requested,
                         GRAIN);
    } else if (requested > block->usable) {
        return false;
    }
    uint64_t resident = pages_resident(heap->pages, start, bytes);
    shape->cost.bytes += bytes;
    shape->cost.requested += requested;
    shape->cost.nonresident += bytes - resident;
    shape->unpooled.bytes += bytes;
    shape->unpooled.malloc_resident += block->home == HOME_MALLOC ? resident : 0;
    shape->unpooled.malloc_overhead += block->overhead;
    return true;
}

void pyheap_refer_slowly(Pyheap *heap, struct run run)
{
    uint8_t copy[PAGE_BYTES];

    while (run.count) {
        uint64_t count = MIN(run.count, sizeof(copy) / run.stride);
        size_t size = (count - 1) * run.stride + run.width * 8;
        if (!pages_spend(heap->pages, size))
            return;
        if (!memory_read(heap->memory, run.address, copy, size) &&
            pages_state(heap->pages, run.address) != PAGE_SWAPPED &&
            pages_state(heap->pages, run.address + size - 1) != PAGE_SWAPPED) {
            heap->memory->torn += run.trust != TRUST_NONE;
            return;
        }
        for (size_t at = 0; at < size; at += run.stride)
            for (unsigned i = 0; i < run.width; i++) {
                uint64_t word = word_in(copy, (ptrdiff_t)(at + i * 8));
                if (run.trust == TRUST_NONE && (word & TAG_BITS) != TAG_BITS)
                    word &= ~TAG_BITS;
                if (may_be_pointer(word))
                    heap->refer(heap->refer_data, word,
                                run.trust == TRUST_NONE ||
                                    (run.trust == TRUST_PADDED && !(uint8_t)word));
            }
        run.address += count * run.stride;
        run.count -= count;
    }
}

// A copy of a string in another encoding, unless it is the very characters.
static bool own_encoding(Pyheap *heap, struct shape *shape, uint64_t address, uint64_t length,
                         unsigned width)
{
    if (!address || address == shape->items)
        return true;
    shape->cost.reported += (length + 1) * width;
    return length < MAX_ITEMS && shape_own(heap, shape, address, (length + 1) * width);
}

static bool shape_str(Pyheap *heap, const struct pyobject *object, struct shape *shape,
                      uint64_t *size)
{
    const struct python_heap_layout *at = &heap->at;
    const uint8_t *head = object->head;
    struct pytext text;

    if (!pytext_of(heap, object->address, head, &text))
        return false;

    uint64_t bytes = (text.length + 1) * text.width;
    bool is_short = text.is_compact && text.is_ascii;
    shape->items = text.data;
    shape->entries = (int64_t)text.length;
    shape->width = text.width;
    shape->cost.payload = text.length * text.width;
    if (text.is_compact)
        *size = text.data - object->address + bytes;
    else if (!shape_own(heap, shape, text.data, bytes))
        return false;
    shape->cost.reported = text.is_compact ? *size : heap->core.compact_data + 8 + bytes;
    return (is_short || own_encoding(heap, shape, word_in(head, at->string_utf8),
                                     word_in(head, at->string_utf8_length), 1)) &&
           (at->string_wide == ABSENT ||
            own_encoding(heap, shape, word_in(head, at->string_wide),
                         is_short ? text.length : word_in(head, at->string_wide_length), 4));
}

static bool shape_int(const Pyheap *heap, const struct pyobject *object, struct shape *shape,
                      uint64_t *size)
{
    const struct python_heap_layout *at = &heap->at;
    uint64_t tag = word_in(object->head, at->object_bytes);
    bool is_signed = at->int_count_shift == ABSENT;
    uint64_t digits = !is_signed ? tag >> at->int_count_shift : (int64_t)tag < 0 ? -tag : tag;

    digits = MAX(digits, at->int_least_digits);
    shape->cost.payload = digits * DIGIT_BYTES;
    *size += shape->cost.payload;
    shape->cost.reported = is_signed ? at->int_digits + shape->cost.payload : *size;
    return digits < MAX_ITEMS;
}

// A tuple or bytes
static bool shape_items(const Pyheap *heap, const struct pyobject *object, struct shape *shape,
                        uint64_t *size)
{
    uint64_t count = word_in(object->head, heap->core.object_size);

    shape->entries = (int64_t)count;
    shape->cost.payload = count * object->type->item;
    shape->cost.reported = *size += shape->cost.payload;
    return count < MAX_ITEMS;
}

static void shape_generator(Pyheap *heap, const struct pyobject *object, struct shape *shape,
                            uint64_t *size)
{
    const struct python_heap_layout *at = &heap->at;
    uint64_t code =
        memory_word(heap->memory, object->address + at->generator_frame + heap->core.frame_code);
    uint64_t variables, stack;

    // One that has finished has no code, but is as large as ever.
    if (pycode_slots(heap, code & ~TAG_BITS, &variables, &stack))
        *size = at->generator_frame + at->frame_locals + (variables + stack) * 8;
    if (object->block.usable)
        *size = MIN(*size, object->block.usable - object->type->before);
    shape->cost.payload = *size - at->object_bytes;
    pyheap_refer_to_all(
        heap, run_of_guesses(object->address + at->object_bytes, shape->cost.payload / 8));
}

// C code may allocate less than its type says, as datetime does, or keep no count of its items.
static void shape_other(Pyheap *heap, const struct pyobject *object, struct shape *shape,
                        uint64_t *size)
{
    const struct pytype *type = object->type;
    uint64_t count = type->item ? word_in(object->head, heap->core.object_size) : 0;
    uint64_t room = object->block.usable ? object->block.usable - type->before : UINT16_MAX * 8;

    if (count < MAX_ITEMS && count * type->item <= room)
        shape->cost.reported = *size += count * type->item;
    else if (object->block.usable)
        *size = room;
    if (object->block.usable)
        *size = MIN(*size, room);
    uint64_t links =
        heap->at.object_bytes + 8 * ((type->dict_offset > 0) + (type->weak_offset > 0));
    shape->cost.payload = *size - MIN(links, *size);
    // Much of a frame is left as it was found.
    uint64_t guesses = type->kind == KIND_FRAME ? heap->at.object_bytes : type->basic;
    if (type->item == 8 && *size > guesses)
        pyheap_refer_to_all(heap, run_of_guesses(object->address + guesses, (*size - guesses) / 8));
}

static bool shape_class(Pyheap *heap, const struct pyobject *object, struct shape *shape,
                        uint64_t *size)
{
    if (!(memory_word(heap->memory, object->address + heap->at.type_flags) & HEAP_TYPE_FLAG)) {
        shape->cost.reported = *size = heap->at.type_bytes;
        return true;
    }
    shape_other(heap, object, shape, size);
    shape->cost.reported = heap->at.class_bytes;
    return shape_class_keys(heap, object, shape);
}

static bool shape_by_kind(Pyheap *heap, const struct pyobject *object, struct shape *shape,
                          uint64_t *size)
{
    switch (object->type->kind) {
    case KIND_STR:
        return shape_str(heap, object, shape, size);
    case KIND_INT:
        return shape_int(heap, object, shape, size);
    case KIND_FLOAT:
        shape->cost.payload = sizeof(double);
        return true;
    case KIND_TUPLE:
        shape->items = object->address + heap->at.tuple_items;
        return shape_items(heap, object, shape, size);
    case KIND_BYTES:
        return shape_items(heap, object, shape, size);
    case KIND_LIST:
        return shape_list(heap, object, shape);
    case KIND_DICT:
        return shape_dict(heap, object, shape);
    case KIND_SET:
        return shape_set(heap, object, shape);
    case KIND_BYTEARRAY:
        return shape_bytearray(heap, object, shape);
    case KIND_ARRAY:
        return shape_array(heap, object, shape);
    case KIND_NDARRAY:
        return shape_ndarray(heap, object, shape);
    case KIND_DEQUE:
        return shape_deque(heap, object, shape);
    case KIND_WEAKREF:
        pyheap_refer_to(heap, word_in(object->head, heap->at.weakref_callback));
        return true;
    case KIND_GENERATOR:
        shape_generator(heap, object, shape, size);
        return true;
    case KIND_TYPE:
        return shape_class(heap, object, shape, size);
    default:
        shape_other(heap, object, shape, size);
        return true;
    }
}

// Its class, and the fields that its kind does not cover but for its list of weak references.
static void refer_to_fields(Pyheap *heap, const struct pyobject *object, const struct shape *shape,
                            uint64_t size)
{
    const struct pytype *type = object->type;
    uint64_t from = type->fields, end = MIN(type->basic, size), weak = type->weak_offset;
    enum trust trust = type->is_opaque ? TRUST_PADDED : TRUST_ALL;

    if (type->flags & HEAP_TYPE_FLAG)
        pyheap_refer_to(heap, type->address);
    if (type->kind == KIND_TUPLE)
        pyheap_refer_slowly(heap, run_of_words(shape->items, shape->entries));
    if (weak >= from && weak < end) {
        pyheap_refer_slowly(heap,
                            (struct run){object->address + from, (weak - from) / 8, 8, 1, trust});
        from = weak + 8;
    }
    if (from < end)
        pyheap_refer_slowly(heap,
                            (struct run){object->address + from, (end - from) / 8, 8, 1, trust});
}

// Part by part: a compiler clears the whole with an instruction that costs more than most objects.
static inline void start_shape(struct shape *shape, uint64_t size)
{
    shape->cost = (struct cost){.reported = size};
    shape->unpooled = (struct unpooled){};
    shape->avoidable = shape->items = shape->dict = shape->width = shape->attributes = 0;
    shape->entries = UNMEASURED;
}

void pyshape_measure(Pyheap *heap, const struct pyobject *object, struct shape *shape)
{
    const struct pytype *type = object->type;
    uint64_t size = type->basic;

    start_shape(shape, size);
    if (G_LIKELY(shape_by_kind(heap, object, shape, &size) &&
                 (!type->has_dict || shape_attributes(heap, object, shape, &size)) &&
                 shape_charge(heap, shape, &object->block, type->before + size))) {
        shape->cost.reported += type->before;
        if (heap->refer)
            refer_to_fields(heap, object, shape, size);
        return;
    }
    // It counts as its bare block.
    heap->memory->torn++;
    size = object->block.usable ? object->block.usable : type->before + type->basic;
    start_shape(shape, size);
    shape_charge(heap, shape, &object->block, size);
}

bool pyshape_measure_aside(Pyheap *heap, const struct pyobject *object, struct shape *shape)
{
    reference_visitor refer = heap->refer;
    uint64_t torn = heap->memory->torn;

    heap->refer = nullptr;
    pyshape_measure(heap, object, shape);
    heap->refer = refer;
    bool is_sound = heap->memory->torn == torn;
    heap->memory->torn = torn;
    return is_sound;
}
