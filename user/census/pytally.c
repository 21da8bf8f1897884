// Sums a CPython heap by type, and finds what it wastes.
#include "census/pyheap.h"

#include "base/scope.h"
#include "census/pyshape.h"
#include "census/pystrings.h"

#define LEAST_WORTH_UNBOXING 16 // items, below which an array's own header takes the saving
#define MAX_UNBOXED_PAYLOAD 8

struct sequence {
    uint64_t items, count;
    struct pytype *type;
};

typedef struct pytally {
    Pyheap *heap;
    Pystrings *strings;
    GArray *opaque, *sequences; // which must wait until all blocks are known
    uint64_t count, visited;
    struct shape total;
    bool malloc_has_classes, malloc_has_numbers;
    struct pytype *unboxing; // the type of the sequence whose items are being looked at
} Pytally;

static void *open_tally(const struct census_reading *reading, const LoadedCode *file,
                        const LoadedCode *program)
{
    Pyheap *heap = pyheap_open(reading, file, program);

    if (!heap)
        return nullptr;

    Pytally *tally = g_new(Pytally, 1);
    *tally = (Pytally){.heap = heap,
                       .strings = pystrings_new(heap),
                       .opaque = g_array_new(false, false, sizeof(uint64_t)),
                       .sequences = g_array_new(false, false, sizeof(struct sequence))};
    return tally;
}

static void close_tally(void *self)
{
    Pytally *tally = self;

    pystrings_free(tally->strings);
    g_array_unref(tally->opaque);
    g_array_unref(tally->sequences);
    pyheap_free(tally->heap);
    g_free(tally);
}

static inline void add_cost(Pytally *tally, struct pytype *type, const struct shape *shape)
{
    type->cost.bytes += shape->cost.bytes;
    type->cost.requested += shape->cost.requested;
    type->cost.payload += shape->cost.payload;
    type->cost.spare += shape->cost.spare;
    type->cost.reported += shape->cost.reported;
    if (!shape->unpooled.bytes)
        return;
    type->cost.nonresident += shape->cost.nonresident;
    tally->total.unpooled.bytes += shape->unpooled.bytes;
    tally->total.unpooled.malloc_resident += shape->unpooled.malloc_resident;
    tally->total.unpooled.malloc_overhead += shape->unpooled.malloc_overhead;
}

static void save(struct saving *saving, uint64_t bytes)
{
    saving->count += bytes != 0;
    saving->bytes += bytes;
}

static void weigh_slots(Pyheap *heap, const struct pyobject *object, const struct shape *shape)
{
    struct pytype *type = object->type;
    uint64_t bytes = shape->cost.bytes, attributes = shape->attributes;
    struct head_copy copy;
    struct pyobject dict;

    if (shape->dict) {
        struct shape of_dict;
        if (!pyobject_at(heap, shape->dict, &copy, &dict) || dict.type->kind != KIND_DICT)
            return;
        if (!pyshape_measure_aside(heap, &dict, &of_dict))
            return;
        bytes += of_dict.cost.bytes;
        attributes = of_dict.entries;
    }
    uint64_t links = (type->dict_offset > 0) + (type->weak_offset > 0);
    uint64_t slotted = ROUND_UP(heap->at.gc_bytes + type->basic + 8 * (attributes - links), GRAIN);
    save(&type->slots, bytes - MIN(slotted, bytes));
}

// A buffer that holds one small number, followed by what a freed object left there, looks just like
// that object. The walk takes it for one, before or after this, and only its owner knows better.
static void retract_impostor(Pytally *tally, uint64_t buffer)
{
    Pyheap *heap = tally->heap;
    struct head_copy copy;
    struct pyobject impostor;
    struct heap_block block;
    struct shape shape;

    pyheap_block_at(heap, buffer, &block);
    if (block.home > HOME_MALLOC || !pyobject_in(heap, &block, nullptr, &copy, &impostor))
        return;
    pyshape_measure_aside(heap, &impostor, &shape);
    shape.cost = (struct cost){-shape.cost.bytes, -shape.cost.nonresident, -shape.cost.payload,
                               -shape.cost.spare, -shape.cost.reported,    -shape.cost.requested};
    shape.unpooled = (struct unpooled){-shape.unpooled.bytes, -shape.unpooled.malloc_resident,
                                       -shape.unpooled.malloc_overhead};
    add_cost(tally, impostor.type, &shape);
    impostor.type->count--;
    tally->count--;
}

static inline void add_object(Pytally *tally, const struct pyobject *object,
                              const struct shape *shape)
{
    Pyheap *heap = tally->heap;
    struct pytype *type = object->type;

    tally->count++;
    type->count++;
    add_cost(tally, type, shape);
    save(&type->unused, shape->avoidable);
    switch (type->kind) {
    case KIND_STR:
        pystrings_add(tally->strings, object, shape);
        break;
    case KIND_INT:
    case KIND_FLOAT:
        tally->malloc_has_numbers |=
            object->block.home == HOME_MALLOC && shape->cost.payload <= MAX_UNBOXED_PAYLOAD;
        if (type->is_builtin && shape->cost.payload <= MAX_UNBOXED_PAYLOAD &&
            pyobject_references(heap, object->head) == 1)
            pages_mark(heap->pages, object->address, MARK_BOXED);
        break;
    case KIND_LIST:
    case KIND_TUPLE:
        if (shape->entries >= LEAST_WORTH_UNBOXING)
            g_array_append_vals(tally->sequences,
                                &(struct sequence){shape->items, shape->entries, type}, 1);
        break;
    case KIND_BYTEARRAY:
    case KIND_ARRAY:
    case KIND_NDARRAY:
        if (shape->items)
            retract_impostor(tally, shape->items);
        break;
    case KIND_GENERATOR:
    case KIND_FRAME:
        g_array_append_val(heap->frame_objects, object->address);
        break;
    case KIND_MODULE:
        g_array_append_val(heap->modules, object->address);
        break;
    case KIND_TYPE:
        tally->malloc_has_classes |= object->block.home == HOME_MALLOC;
        g_array_append_val(heap->classes, object->address);
        break;
    case KIND_OTHER:
        if (type->has_dict && !type->is_opaque)
            weigh_slots(heap, object, shape);
        break;
    default:
        break;
    }
}

static void add_block(void *data, const struct heap_block *block, const uint8_t *copy)
{
    Pytally *tally = data;
    struct head_copy spare;
    struct pyobject object;
    struct shape shape;

    if (!pyobject_in(tally->heap, block, copy, &spare, &object)) {
        pages_mark(tally->heap->pages, block->address, MARK_LOOSE);
        return;
    }
    pyshape_measure(tally->heap, &object, &shape);
    add_object(tally, &object, &shape);
    if (object.type->is_opaque && pyshape_may_adopt(tally->heap, &object))
        g_array_append_val(tally->opaque, object.address);
}

static uint64_t try_page(void *self, uint64_t page)
{
    Pymalloc *pymalloc = ((Pytally *)self)->heap->pymalloc;
    return pymalloc ? pymalloc_walk_pool(pymalloc, page, add_block, self) : 0;
}

static void add_reached(void *data, const struct pyobject *object, const struct shape *shape)
{
    if (object->block.home == HOME_ELSEWHERE)
        add_object(data, object, shape);
}

static void adopt_buffers(Pytally *tally)
{
    struct head_copy copy;
    struct pyobject object;

    array_each(uint64_t, address, tally->opaque) {
        struct shape shape = {};
        if (!pyobject_at(tally->heap, *address, &copy, &object))
            continue;
        pyshape_adopt(tally->heap, &object, &shape);
        add_cost(tally, object.type, &shape);
    }
}

// An array would hold the number in the very slot that now points at it.
static void unbox(void *data, uint64_t address, bool)
{
    Pytally *tally = data;
    Pyheap *heap = tally->heap;

    if (!pages_is_marked(heap->pages, address, MARK_BOXED))
        return;
    struct heap_block block;
    pyheap_block_at(heap, address, &block);
    save(&tally->unboxing->boxed,
         block.usable ? block.usable + block.overhead : (uint64_t)heap->at.object_bytes + GRAIN);
}

static void find_boxed(Pytally *tally)
{
    tally->heap->refer = unbox;
    tally->heap->refer_data = tally;
    array_each(struct sequence, sequence, tally->sequences) {
        tally->unboxing = sequence->type;
        pyheap_refer_to_all(tally->heap, run_of_words(sequence->items, sequence->count));
    }
    tally->heap->refer = nullptr;
    pages_unmark_all(tally->heap->pages, MARK_BOXED);
}

static void report_type(const struct pytype *type, Census *census)
{
    struct census_row *row = census_row(census, TABLE_TYPES, nullptr, type->name);
    const struct cost *cost = &type->cost;

    census_add_type(row, type->count, cost->reported, !type->has_own_sizeof);
    census_add(row, OF_BYTES, cost->bytes);
    census_add(row, OF_PAYLOAD, cost->payload);
    census_add(row, OF_HEADER, cost->requested - cost->payload - cost->spare);
    census_add(row, OF_SPARE, cost->spare);
    census_add(row, OF_ROUNDING, cost->bytes - cost->requested);
    census_add(row, OF_NONRESIDENT, cost->nonresident);
    census_waste(census, "unused_capacity", type->name, type->unused,
                 "larger than their contents need");
    census_waste(census, "slots", type->name, type->slots, "instances that __slots__ would shrink");
    census_waste(census, "boxed_numbers", type->name, type->boxed,
                 "ints and floats in them that an array would hold unboxed");
}

// Reaches the objects that lie in no heap that was walked, and reports types and waste.
static void report_types(Pytally *tally, bool shows_values, Census *census)
{
    Pyheap *heap = tally->heap;
    bool has_pools = heap->pymalloc && pymalloc_finish(heap->pymalloc);
    // A class is too large for pymalloc, and a number is not, so they show who serves each size.
    bool is_whole = tally->malloc_has_classes && (has_pools || tally->malloc_has_numbers);

    pyheap_reserve_states(heap);
    adopt_buffers(tally);
    census->coverage = is_whole ? "heap" : "reachable";
    if (!is_whole) {
        pyheap_traverse(heap, add_reached, tally, nullptr);
        notices_add(census->notices, "reachable_only",
                    has_pools
                        ? "its malloc is not glibc's, so objects over 512 bytes count only if "
                          "a module or a thread leads to them; the rest of that heap is unexplained"
                        : "its objects are not in pymalloc or glibc's malloc (a free-threaded "
                          "build?), so they count only if a module or a thread leads to them; "
                          "garbage, free blocks and C buffers are unexplained");
    }
    pages_unmark_all(heap->pages, MARK_ADOPTED);
    find_boxed(tally);
    census_open_table(census, TABLE_TYPES);
    census_open_table(census, TABLE_WASTE);
    pystrings_report(tally->strings, shows_values, census);
    g_clear_pointer(&tally->strings, pystrings_free);
    table_each(struct pytype, type, heap->types)
        if ((int64_t)type->count > 0) {
            report_type(type, census);
            tally->total.cost.bytes += type->cost.bytes;
            tally->total.cost.nonresident += type->cost.nonresident;
        }
}

static void count_held(void *data, const struct pyobject *, const struct shape *)
{
    ((Pytally *)data)->visited++;
}

static void report_holders(Pytally *tally, Census *census)
{
    uint64_t held = 0;

    census_open_table(census, TABLE_HOLDERS);
    pyheap_traverse(tally->heap, count_held, tally, census);
    pointers_each(struct census_row, row, census->tables[TABLE_HOLDERS])
        held += row->of[OF_BYTES];
    if (held >= tally->total.cost.bytes || tally->visited >= tally->count)
        return;

    struct census_row *rest = census_row(census, TABLE_HOLDERS, "none", "(no holder)");
    rest->meaning = "garbage that awaits collection, or held by C code";
    census_add(rest, OF_COUNT, tally->count - tally->visited);
    census_add(rest, OF_BYTES, tally->total.cost.bytes - held);
}

static struct malloc_share report(void *self, struct census_reading *reading)
{
    Pytally *tally = self;
    const struct shape *all = &tally->total;
    Census *census = reading->census;

    report_types(tally, reading->options->shows_values, census);
    reading->stage = "finding holders";
    if (reading->options->holders)
        report_holders(tally, census);
    census_total(census, "objects", all->cost.bytes - all->cost.nonresident,
                 "objects and their buffers");
    if (tally->heap->pymalloc)
        pymalloc_report(tally->heap->pymalloc, all->cost.bytes - all->unpooled.bytes, census);
    return (struct malloc_share){all->unpooled.malloc_resident, all->unpooled.malloc_overhead};
}

static uint64_t progress(const void *self)
{
    const Pytally *tally = self;
    return tally->visited ? tally->visited : tally->count;
}

const struct reader python_reader = {
    "/libpython", open_tally, add_block, try_page, report, close_tally, progress,
};
