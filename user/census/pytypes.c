// Tells types from other memory, and learns from each how its objects are laid out.
#include "census/pyheap.h"

#include "base/scope.h"
#include "base/text.h"

#define READY_FLAG (1U << 12)
#define MAX_TYPES (1 << 20)
#define MAX_DEPTH 512 // of bases and metaclasses
#define MAX_TYPE_BYTES 512
#define MAX_BASIC_SIZE (16 << 20)
#define MAX_METHODS 512
#define METHOD_BYTES 32 // a PyMethodDef

// Types that live outside the interpreter's own file. An impostor must have room for the fields.
static const struct {
    const char *name;
    enum py_kind kind;
    unsigned least_words;
} named_kinds[] = {
    {"array.array", KIND_ARRAY, 4},
    {"collections.deque", KIND_DEQUE, 5},
    {"numpy.ndarray", KIND_NDARRAY, 7},
};

struct c_name {
    char text[200];
};

static struct c_name read_c_name(Pyheap *heap, uint64_t address)
{
    struct c_name name = {""};

    if (address)
        memory_read(heap->memory, address, name.text, sizeof(name.text) - 1);
    return name;
}

static const char *name_of(Pyheap *heap, const struct pytype *type, uint64_t dict,
                           const char *plain)
{
    if (!(type->flags & HEAP_TYPE_FLAG))
        return text_keep(heap->names, plain);

    g_autofree char *name =
        pytext_read(heap, memory_word(heap->memory, type->address + heap->at.class_name));
    g_autofree char *module = pytext_read(heap, pydict_get(heap, dict, "__module__"));
    g_autofree char *whole = name && module && !g_str_equal(module, "builtins")
                                 ? g_strconcat(module, ".", name, nullptr)
                                 : nullptr;
    return text_keep(heap->names, whole ? whole : name && module ? name : plain);
}

static bool defines_sizeof(Pyheap *heap, const struct pytype *type, const uint8_t *copy)
{
    uint64_t method = word_in(copy, heap->at.type_methods), name;

    if (type->flags & HEAP_TYPE_FLAG)
        return pydict_get(heap, word_in(copy, heap->at.type_dict), "__sizeof__");
    for (int i = 0; method && i < MAX_METHODS && (name = memory_word(heap->memory, method));
         i++, method += METHOD_BYTES)
        if (g_str_equal(read_c_name(heap, name).text, "__sizeof__"))
            return true;
    return false;
}

static enum py_kind own_kind(const Pyheap *heap, const struct pytype *type, const char *name)
{
    array_each(struct builtin, builtin, heap->builtins)
        if (builtin->address == type->address)
            return builtin->kind;
    for (size_t i = 0; i < G_N_ELEMENTS(named_kinds); i++)
        if (g_str_equal(name, named_kinds[i].name) &&
            type->basic >= heap->at.object_bytes + 8 * named_kinds[i].least_words)
            return named_kinds[i].kind;
    return KIND_OTHER;
}

static void start_kind(const Pyheap *heap, struct pytype *type)
{
    enum py_kind kind = type->kind;

    type->is_builtin = true;
    type->is_opaque = kind == KIND_MODULE || kind == KIND_TYPE;
    type->fields = type->is_opaque ? heap->at.object_bytes : type->basic;
    type->has_own_sizeof = kind == KIND_GENERATOR || kind == KIND_FRAME || kind == KIND_DEQUE;
}

// A class statement adds only slots, a dict and a list of weak references.
static bool adds_c_fields(Pyheap *heap, const struct pytype *type, const struct pytype *base)
{
    unsigned added =
        (type->dict_offset && !base->dict_offset && !(type->flags & heap->at.managed_dict_flag)) +
        (type->weak_offset > 0 && !base->weak_offset);

    return type->basic > base->basic + 8 * added &&
           !(type->flags & HEAP_TYPE_FLAG &&
             memory_word(heap->memory, type->address + heap->at.class_slots));
}

static void inherit(Pyheap *heap, struct pytype *type, const struct pytype *base,
                    const uint8_t *copy)
{
    type->kind = base->kind;
    type->fields = base->fields;
    type->is_opaque = base->is_opaque || adds_c_fields(heap, type, base);
    type->has_own_sizeof = base->has_own_sizeof || defines_sizeof(heap, type, copy);
}

static void learn_instances(Pyheap *heap, struct pytype *type)
{
    const struct python_heap_layout *at = &heap->at;
    struct pykeys keys;

    type->before =
        (type->flags & GC_FLAG ? at->gc_bytes : 0) + (type->flags & at->preheader_flags ? 16 : 0);
    type->has_dict = type->dict_offset || type->flags & at->managed_dict_flag;
    // What a subclass adds to these lies after their items.
    if (type->kind == KIND_INT || type->kind == KIND_BYTES || type->kind == KIND_TUPLE) {
        type->fields = type->basic;
        type->is_opaque = false;
    }
    if (type->flags & HEAP_TYPE_FLAG)
        type->keys = memory_word(heap->memory, type->address + at->class_keys);
    if (type->keys && pykeys_read(heap, type->keys, &keys)) {
        type->key_count = MIN(keys.count, UINT8_MAX);
        type->key_room = MIN(keys.count + keys.usable, UINT8_MAX);
    }
}

static struct pytype *load(Pyheap *heap, uint64_t address, int depth)
{
    const struct python_heap_layout *at = &heap->at;
    struct pytype *known = g_hash_table_lookup(heap->types, GSIZE_TO_POINTER(address));
    uint8_t copy[MAX_TYPE_BYTES];

    if (known || depth > MAX_DEPTH || !may_be_pointer(address) ||
        g_hash_table_size(heap->types) >= MAX_TYPES || !pages_spend(heap->pages, sizeof(copy)) ||
        !memory_read(heap->memory, address, copy, MIN(at->type_bytes, sizeof(copy))))
        return known;

    uint64_t basic = word_in(copy, heap->core.type_size), item = word_in(copy, at->type_item_size);
    uint64_t metatype = word_in(copy, heap->core.object_type);
    struct pytype type = {.address = address,
                          .flags = word_in(copy, at->type_flags),
                          .basic = basic,
                          .item = item,
                          .fields = at->object_bytes,
                          .dict_offset = (int64_t)word_in(copy, at->type_dict_offset),
                          .weak_offset = (int64_t)word_in(copy, at->type_weak_offset)};
    if (!(type.flags & READY_FLAG) || type.flags > UINT32_MAX || basic < at->object_bytes ||
        basic > MAX_BASIC_SIZE || item > UINT16_MAX || !pyobject_references(heap, copy))
        return nullptr;
    const struct pytype *meta =
        metatype == heap->type_type ? nullptr : load(heap, metatype, depth + 1);
    if (metatype != heap->type_type && (!meta || meta->kind != KIND_TYPE))
        return nullptr;
    const struct pytype *base = nullptr;
    if (address != heap->object_type &&
        !(base = load(heap, word_in(copy, at->type_base), depth + 1)))
        return nullptr;

    struct c_name name = read_c_name(heap, word_in(copy, at->type_name));
    type.name = name_of(heap, &type, word_in(copy, at->type_dict), *name.text ? name.text : "?");
    type.kind = own_kind(heap, &type, name.text);
    if (type.kind != KIND_OTHER)
        start_kind(heap, &type);
    else if (base)
        inherit(heap, &type, base, copy);
    learn_instances(heap, &type);
    // A target that changes under us can lead from a type's bases back to it.
    if (!(known = g_hash_table_lookup(heap->types, GSIZE_TO_POINTER(address))))
        g_hash_table_insert(heap->types, GSIZE_TO_POINTER(address),
                            known = g_memdup2(&type, sizeof(type)));
    return known;
}

struct pytype *pytype_load(Pyheap *heap, uint64_t address)
{
    struct pytype *type = may_be_pointer(address) ? load(heap, address, 0) : nullptr;

    if (type)
        heap->recent_types[address / GRAIN % RECENT_TYPES] = type;
    return type;
}
