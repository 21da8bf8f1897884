#include "census/rbtypes.h"

#include "base/scope.h"
#include "base/text.h"

#define MAX_NAMES ((1U << HOLDER_BITS) - RUBY_TYPE_COUNT)

static const char *const internal_names[RUBY_TYPE_COUNT] = {
    [TYPE_OBJECT] = "T_OBJECT", [TYPE_CLASS] = "T_CLASS",     [TYPE_MODULE] = "T_MODULE",
    [TYPE_FLOAT] = "T_FLOAT",   [TYPE_STRING] = "T_STRING",   [TYPE_REGEXP] = "T_REGEXP",
    [TYPE_ARRAY] = "T_ARRAY",   [TYPE_HASH] = "T_HASH",       [TYPE_STRUCT] = "T_STRUCT",
    [TYPE_BIGNUM] = "T_BIGNUM", [TYPE_FILE] = "T_FILE",       [TYPE_DATA] = "T_DATA",
    [TYPE_MATCH] = "T_MATCH",   [TYPE_COMPLEX] = "T_COMPLEX", [TYPE_RATIONAL] = "T_RATIONAL",
    [TYPE_SYMBOL] = "T_SYMBOL", [TYPE_IMEMO] = "T_IMEMO",     [TYPE_NODE] = "T_NODE",
    [TYPE_ICLASS] = "T_ICLASS", [TYPE_ZOMBIE] = "T_ZOMBIE",   [TYPE_MOVED] = "T_MOVED",
};

static const bool is_measured[RUBY_TYPE_COUNT] = {
    [TYPE_OBJECT] = true, [TYPE_STRING] = true,  [TYPE_ARRAY] = true,
    [TYPE_HASH] = true,   [TYPE_STRUCT] = true,  [TYPE_FLOAT] = true,
    [TYPE_SYMBOL] = true, [TYPE_COMPLEX] = true, [TYPE_RATIONAL] = true,
};

static unsigned hash_type(gconstpointer key)
{
    return g_direct_hash(((const struct rbtype *)key)->name);
}

static int types_equal(gconstpointer left, gconstpointer right)
{
    const struct rbtype *a = left, *b = right;
    return a->name == b->name && a->internal == b->internal;
}

Rbtypes *rbtypes_new(Rbheap *heap)
{
    Rbtypes *types = g_new0(Rbtypes, 1);

    types->heap = heap;
    types->all = g_ptr_array_new_with_free_func(g_free);
    types->by_key = g_hash_table_new(nullptr, nullptr);
    types->by_name = g_hash_table_new(hash_type, types_equal);
    return types;
}

void rbtypes_free(Rbtypes *types)
{
    if (!types)
        return;
    g_hash_table_unref(types->by_name);
    g_hash_table_unref(types->by_key);
    g_ptr_array_unref(types->all);
    g_free(types);
}

static const char *internal_name(const Rbheap *heap, uint64_t kind, enum ruby_type internal)
{
    g_autofree char *lower = g_ascii_strdown(internal_names[internal] + strlen("T_"), -1);
    const char *word = internal == TYPE_CLASS ? "singleton class" : lower;

    if (internal == TYPE_IMEMO && heap->at.memo_kinds[kind])
        word = heap->at.memo_kinds[kind];
    g_autofree char *name = g_strdup_printf("(internal %s)", word);
    return text_name(name);
}

static const char *name_of(const Rbtypes *types, uint64_t class, enum ruby_type internal)
{
    if (types->all->len >= MAX_NAMES)
        return text_name("(other classes)");
    if (!class || internal == TYPE_IMEMO)
        return internal_name(types->heap, class, internal);
    // Garbage can outlast its class.
    class = rbclass_real(types->heap, class);
    return class ? rbclass_name(types->heap, class) : text_name("(class already freed)");
}

struct rbtype *rbtypes_load(Rbtypes *types, uint64_t key)
{
    enum ruby_type internal = key % RUBY_TYPE_COUNT;
    struct rbtype *type = g_hash_table_lookup(types->by_key, GSIZE_TO_POINTER(key));

    if (type || !internal_names[internal])
        return type;

    struct rbtype wanted = {name_of(types, key / RUBY_TYPE_COUNT, internal), internal,
                            types->all->len, .is_opaque = !is_measured[internal]};
    if (!(type = g_hash_table_lookup(types->by_name, &wanted))) {
        g_ptr_array_add(types->all, type = g_memdup2(&wanted, sizeof(wanted)));
        g_hash_table_add(types->by_name, type);
    }
    g_hash_table_insert(types->by_key, GSIZE_TO_POINTER(key), type);
    return type;
}

static void report_type(const struct rbtype *type, struct census_row *row)
{
    census_add_type(row, type->count, type->slot_bytes + type->malloc_bytes, !type->is_opaque);
    census_add(row, OF_BYTES, type->slot_bytes + type->malloc_bytes + type->rounding_bytes);
    census_add(row, OF_SLOT, type->slot_bytes);
    census_add(row, OF_MALLOC, type->malloc_bytes);
    census_add(row, OF_ROUNDING, type->rounding_bytes);
    census_add(row, OF_NONRESIDENT, type->nonresident);
    if (!type->is_opaque) {
        census_add(row, OF_EMBEDDED, type->count - type->spilled);
        census_add(row, OF_SPILLED, type->spilled);
    }
}

void rbtypes_report(const Rbtypes *types, Census *census)
{
    uint64_t resident = 0;

    census_open_table(census, TABLE_TYPES);
    census_open_table(census, TABLE_INTERNAL_TYPES);
    census_open_table(census, TABLE_WASTE);
    pointers_each(struct rbtype, type, types->all) {
        report_type(type, census_row(census, TABLE_TYPES, nullptr, type->name));
        report_type(type, census_row(census, TABLE_INTERNAL_TYPES, nullptr,
                                     internal_names[type->internal]));
        census_waste(census, "unused_capacity", type->name, type->unused,
                     "larger than their contents need");
        resident +=
            type->slot_bytes + type->malloc_bytes + type->rounding_bytes - type->nonresident;
    }
    census_total(census, "objects", resident, "objects and their buffers");
}
