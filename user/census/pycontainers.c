// Measures the buffers of containers and instances.
#include "census/pyshape.h"

#define LEAST_SLOTS 8 // of a dict or a set
#define SET_ENTRY 16

// These types keep their structures to themselves, and have not changed them since before 3.9.
// The offsets count from the end of the object's header.
#define ARRAY_ITEMS 8
#define ARRAY_ROOM 16
#define ARRAY_FORMAT 24
#define ARRAY_MAX_WIDTH 16
#define DEQUE_LEFT 8
#define DEQUE_LEFT_INDEX 24
#define DEQUE_BLOCK_ITEMS 64ULL // between two links
// numpy's binary interface
#define NDARRAY_DATA 0
#define NDARRAY_RANK 8
#define NDARRAY_DIMENSIONS 16
#define NDARRAY_BASE 32
#define NDARRAY_DTYPE 40
#define NDARRAY_FLAGS 48
#define NDARRAY_OWNS_DATA 4
#define NDARRAY_MAX_RANK 64
#define DTYPE_KIND 8
#define DTYPE_SIZE_V1 16 // an int, before an alignment that is never 0
#define DTYPE_SIZE_V2 24 // after 64 bits of flags, of which the upper half is 0

// A buffer with room for `room` items, of which the object's size says how many are used.
static bool own_vector(Pyheap *heap, const struct pyobject *object, struct shape *shape,
                       uint64_t address, uint64_t room, unsigned width)
{
    uint64_t used = word_in(object->head, heap->core.object_size);

    shape->items = address;
    shape->entries = (int64_t)used;
    shape->cost.reported += room * width;
    shape->cost.payload += used * width;
    shape->cost.spare += (room - used) * width;
    return used <= room && room < MAX_ITEMS &&
           (address ? shape_own(heap, shape, address, room * width) : !room);
}

bool shape_list(Pyheap *heap, const struct pyobject *object, struct shape *shape)
{
    uint64_t room = word_in(object->head, heap->at.list_room);

    // While it is being sorted, a list has lent out its items.
    if (!own_vector(heap, object, shape, word_in(object->head, heap->at.list_items),
                    room == UINT64_MAX ? 0 : room, 8))
        return false;
    shape->avoidable = shape->cost.spare;
    pyheap_refer_to_all(heap, run_of_words(shape->items, shape->entries));
    return true;
}

bool shape_bytearray(Pyheap *heap, const struct pyobject *object, struct shape *shape)
{
    const struct python_heap_layout *at = &heap->at;
    uint64_t room = word_in(object->head, at->bytearray_room);

    if (at->bytearray_object == ABSENT)
        return own_vector(heap, object, shape, word_in(object->head, at->bytearray_data), room, 1);
    // Its buffer is a bytes object, and is counted as one.
    shape->entries = (int64_t)word_in(object->head, heap->core.object_size);
    shape->cost.reported += room ? heap->core.bytes_data + 1 + room : 0;
    pyheap_refer_to(heap, word_in(object->head, at->bytearray_object));
    return room < MAX_ITEMS;
}

bool shape_array(Pyheap *heap, const struct pyobject *object, struct shape *shape)
{
    const uint8_t *body = object->head + heap->at.object_bytes;
    // An item's size follows the type code, which may be a character or a pointer to several.
    uint64_t format = word_in(body, ARRAY_FORMAT);
    uint32_t width = memory_word(heap->memory, format + 4);

    if (!width || width > ARRAY_MAX_WIDTH)
        width = memory_word(heap->memory, format + 8);
    return width && width <= ARRAY_MAX_WIDTH &&
           own_vector(heap, object, shape, word_in(body, ARRAY_ITEMS), word_in(body, ARRAY_ROOM),
                      width);
}

bool shape_ndarray(Pyheap *heap, const struct pyobject *object, struct shape *shape)
{
    const uint8_t *body = object->head + heap->at.object_bytes;
    uint64_t dimensions = word_in(body, NDARRAY_DIMENSIONS), data = word_in(body, NDARRAY_DATA);
    uint64_t rank = half_in(body, NDARRAY_RANK), count = 1, bytes;
    uint8_t dtype[DTYPE_SIZE_V2 + 8];

    if (rank > NDARRAY_MAX_RANK || (rank && !shape_own(heap, shape, dimensions, rank * 16)) ||
        !memory_read(heap->memory, word_in(body, NDARRAY_DTYPE) + heap->at.object_bytes, dtype,
                     sizeof(dtype)))
        return false;
    for (uint64_t i = 0; i < rank; i++)
        if (!g_uint64_checked_mul(&count, count, memory_word(heap->memory, dimensions + i * 8)))
            return false;
    shape->entries = (int64_t)MIN(count, INT64_MAX);
    shape->cost.reported += rank * 16;
    pyheap_refer_to(heap, word_in(body, NDARRAY_BASE));
    pyheap_refer_to(heap, word_in(body, NDARRAY_DTYPE));
    if (!(half_in(body, NDARRAY_FLAGS) & NDARRAY_OWNS_DATA))
        return true;

    uint64_t width = half_in(dtype, DTYPE_SIZE_V1 + 4) ? half_in(dtype, DTYPE_SIZE_V1)
                                                       : word_in(dtype, DTYPE_SIZE_V2);
    if (!g_uint64_checked_mul(&bytes, count, width) || bytes >= ADDRESS_LIMIT ||
        !shape_own(heap, shape, data, bytes))
        return false;
    shape->items = data;
    shape->cost.reported += bytes;
    shape->cost.payload += bytes;
    if (dtype[DTYPE_KIND] == 'O')
        pyheap_refer_to_all(heap, run_of_words(data, bytes / 8));
    return true;
}

bool shape_deque(Pyheap *heap, const struct pyobject *object, struct shape *shape)
{
    const uint8_t *body = object->head + heap->at.object_bytes;
    uint64_t left = word_in(object->head, heap->core.object_size);
    uint64_t block = word_in(body, DEQUE_LEFT), first = word_in(body, DEQUE_LEFT_INDEX);
    const uint64_t block_bytes = (DEQUE_BLOCK_ITEMS + 2) * 8;

    if (left >= MAX_ITEMS || first >= DEQUE_BLOCK_ITEMS)
        return false;
    shape->entries = (int64_t)left;
    do {
        uint64_t count = MIN(left, DEQUE_BLOCK_ITEMS - first);
        uint64_t next = memory_word(heap->memory, block + block_bytes - 8);
        if (!pages_spend(heap->pages, block_bytes) || !shape_own(heap, shape, block, block_bytes))
            return false;
        shape->cost.payload += count * 8;
        shape->cost.spare += (DEQUE_BLOCK_ITEMS - count) * 8;
        pyheap_refer_to_all(heap, run_of_words(block + 8 + first * 8, count));
        left -= count;
        // A busy queue is likely to have moved on; what was read of it still stands.
        if (left && memory_word(heap->memory, next) != block) {
            heap->memory->torn++;
            break;
        }
        block = next;
        first = 0;
    } while (left);
    return true;
}

bool shape_set(Pyheap *heap, const struct pyobject *object, struct shape *shape)
{
    const struct python_heap_layout *at = &heap->at;
    uint64_t slots = word_in(object->head, at->set_mask) + 1, least = LEAST_SLOTS;
    uint64_t used = word_in(object->head, at->set_used),
             table = word_in(object->head, at->set_table);
    bool is_small = table == object->address + at->set_small_table;

    if (slots >= MAX_ITEMS || used > slots ||
        !(is_small ? slots == LEAST_SLOTS : shape_own(heap, shape, table, slots * SET_ENTRY)))
        return false;
    while (used * 5 >= (least - 1) * 3)
        least *= 2;
    shape->entries = (int64_t)used;
    shape->cost.payload += used * 8;
    shape->cost.spare += (slots - used) * SET_ENTRY;
    if (!is_small) {
        shape->cost.reported += slots * SET_ENTRY;
        shape->avoidable = (slots - (least == LEAST_SLOTS ? 0 : MIN(least, slots))) * SET_ENTRY;
    }
    pyheap_refer_to_all(heap, (struct run){table, slots, SET_ENTRY, 1, TRUST_ALL});
    return true;
}

static bool own_keys(Pyheap *heap, struct shape *shape, uint64_t address, const struct pykeys *keys)
{
    if (!shape_own(heap, shape, address, keys->bytes))
        return false;
    shape->cost.reported += keys->bytes;
    pyheap_refer_to_all(heap, (struct run){keys->entries + keys->entry_bytes - 16, keys->count,
                                           keys->entry_bytes, 2, TRUST_ALL});
    return true;
}

bool shape_class_keys(Pyheap *heap, const struct pyobject *object, struct shape *shape)
{
    uint64_t address = memory_word(heap->memory, object->address + heap->at.class_keys);
    struct pykeys keys;

    return !address || (pykeys_read(heap, address, &keys) && own_keys(heap, shape, address, &keys));
}

static bool count_values(Pyheap *heap, struct shape *shape, uint64_t items, uint64_t used,
                         uint64_t room, uint64_t keys)
{
    shape->attributes = used;
    shape->cost.payload += used * 8;
    shape->cost.spare += (room - used) * 8;
    pyheap_refer_to_all(heap, run_of_words(items, MIN(keys, room)));
    return used <= room;
}

// From 3.13 they have a header, and are followed by the order in which they were set.
static uint64_t values_bytes(const Pyheap *heap, uint64_t room)
{
    return heap->at.values_items + room * 8 + ROUND_UP(room, 8);
}

// In 3.11 and 3.12 that order comes first, and ends with the count and its own size.
static bool own_prefixed_values(Pyheap *heap, struct shape *shape, uint64_t values, uint64_t room,
                                uint64_t keys)
{
    uint8_t prefix[2];

    memory_read(heap->memory, values - sizeof(prefix), prefix, sizeof(prefix));
    return shape_own(heap, shape, values - prefix[1], prefix[1] + room * 8) &&
           count_values(heap, shape, values, prefix[0], room, keys);
}

static bool own_split_values(Pyheap *heap, struct shape *shape, uint64_t values,
                             const struct pykeys *keys)
{
    const struct python_heap_layout *at = &heap->at;
    uint64_t room =
        at->values_format == VALUES_IN_DICT ? keys->slots * 2 / 3 : keys->count + keys->usable;
    uint8_t head[8];

    shape->cost.reported += room * 8;
    if (at->values_format == VALUES_IN_DICT)
        return !room || (shape_own(heap, shape, values, room * 8) &&
                         count_values(heap, shape, values, shape->entries, room, keys->count));
    if (at->values_format != VALUES_EMBEDDED)
        return own_prefixed_values(heap, shape, values, room, keys->count);
    memory_read(heap->memory, values, head, sizeof(head));
    room = head[at->values_room];
    if (!head[at->values_embedded])
        return shape_own(heap, shape, values, values_bytes(heap, room)) &&
               count_values(heap, shape, values + at->values_items, shape->entries, room, room);
    pyheap_refer_to_all(heap, run_of_words(values + at->values_items, room));
    return true;
}

bool shape_dict(Pyheap *heap, const struct pyobject *object, struct shape *shape)
{
    const struct python_heap_layout *at = &heap->at;
    uint64_t address = word_in(object->head, at->dict_keys), least = LEAST_SLOTS;
    uint64_t values = word_in(object->head, at->dict_values),
             used = word_in(object->head, at->dict_used);
    struct pykeys keys;

    if (!pykeys_read(heap, address, &keys) || used > keys.count)
        return false;
    shape->entries = (int64_t)used;
    // Keys with more references are a class's, or those of every empty dict.
    if (keys.references == 1 && !own_keys(heap, shape, address, &keys))
        return false;
    if (values)
        return own_split_values(heap, shape, values, &keys);
    if (keys.references != 1)
        return !used;
    while (least * 2 / 3 < used)
        least *= 2;
    shape->cost.payload += used * 16;
    shape->cost.spare += (keys.slots * 2 / 3 - used) * keys.entry_bytes;
    if (least < keys.slots)
        shape->avoidable = keys.bytes - pykeys_bytes(heap, least, keys.entry_bytes);
    return true;
}

static bool embed_values(Pyheap *heap, const struct pyobject *object, struct shape *shape,
                         uint64_t *size)
{
    const struct python_heap_layout *at = &heap->at;
    uint64_t values = object->address + object->type->basic;
    uint8_t head[8];

    memory_read(heap->memory, values, head, sizeof(head));
    uint64_t room = head[at->values_room];
    bool is_valid = head[at->values_valid];
    *size += values_bytes(heap, room);
    return count_values(heap, shape, values + at->values_items,
                        is_valid ? head[at->values_used] : 0, room, is_valid ? room : 0);
}

bool shape_attributes(Pyheap *heap, const struct pyobject *object, struct shape *shape,
                      uint64_t *size)
{
    const struct python_heap_layout *at = &heap->at;
    const struct pytype *type = object->type;
    uint64_t values = 0;

    if (type->flags & at->managed_dict_flag) {
        shape->dict = word_in(object->head, -at->dict_before);
        if (at->values_format == VALUES_POINTED) {
            values = word_in(object->head, -at->values_before);
        } else if (at->values_format == VALUES_TAGGED && shape->dict & 1) {
            values = shape->dict + 1;
            shape->dict = 0;
        }
    } else {
        // A negative offset counts from the end of the items.
        uint64_t offset = (type->dict_offset < 0 ? ROUND_UP(*size, 8) : 0) + type->dict_offset;
        shape->dict =
            offset < ROUND_UP(*size, 8) ? memory_word(heap->memory, object->address + offset) : 0;
    }
    pyheap_refer_to(heap, shape->dict);
    if (type->flags & at->embedded_values_flag)
        return embed_values(heap, object, shape, size);
    if (!values)
        return true;
    // The class may have gained keys since it was read.
    uint64_t used = (uint8_t)memory_word(heap->memory, values - 2);
    return own_prefixed_values(heap, shape, values, MAX(type->key_room, used),
                               MAX(type->key_count, used));
}
