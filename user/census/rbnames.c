// Names Ruby's classes.
#include "census/rbheap.h"

#include "base/text.h"

#define MAX_NAME 1024
#define MAX_ANCESTORS 4096
#define MAX_VARIABLES 4096

static uint64_t flags_of(Rbheap *heap, uint64_t object)
{
    return may_be_pointer(object) ? memory_word(heap->memory, object + RUBY_FLAGS_AT) : 0;
}

// Null if it is no string. Free with g_free.
static char *read_string(Rbheap *heap, uint64_t string)
{
    const struct ruby_heap_layout *at = &heap->at;
    uint8_t slot[LEAST_SLOT_BYTES];
    char text[MAX_NAME];

    if (rbflags_type(flags_of(heap, string)) != TYPE_STRING ||
        !memory_read(heap->memory, string, slot, sizeof(slot)))
        return nullptr;
    bool is_spilled = word_in(slot, RUBY_FLAGS_AT) & at->string_spill_flag;
    uint64_t start = is_spilled ? word_in(slot, at->string_text) : string + at->string_embedded;
    uint64_t length =
        is_spilled ? word_in(slot, at->string_length) : rbstring_embedded_length(heap, slot);

    length = MIN(length, sizeof(text));
    return memory_read(heap->memory, start, text, length) ? g_strndup(text, length) : nullptr;
}

// Steps through the instance variables of a class itself.
struct variables {
    uint64_t values; // an array, or a table's entries
    uint64_t left;
    uint64_t shape; // that added the next one
    uint64_t key, value;
};

static struct variables variables_of(Rbheap *heap, uint64_t class)
{
    const struct ruby_heap_layout *at = &heap->at;
    Memory *memory = heap->memory;

    if (at->class_variables)
        return (struct variables){memory_word(memory, class + at->class_variables), MAX_VARIABLES,
                                  .shape = rbflags_shape(flags_of(heap, class))};
    uint64_t extension = memory_word(memory, class + at->class_extension);
    uint64_t table = memory_word(memory, extension + at->extension_table);
    return (struct variables){.values = memory_word(memory, table + at->table_entries),
                              .left =
                                  MIN(memory_word(memory, table + at->table_bound), MAX_VARIABLES)};
}

static bool next_variable(Rbheap *heap, struct variables *cursor)
{
    const struct ruby_heap_layout *at = &heap->at;
    Memory *memory = heap->memory;

    if (!cursor->left-- || !pages_spend(heap->pages, GRAIN))
        return false;
    if (!at->class_variables) {
        cursor->key = memory_word(memory, cursor->values + at->entry_key);
        cursor->value = memory_word(memory, cursor->values + at->entry_value);
        cursor->values += at->table_entry_bytes;
        return true;
    }
    uint64_t count = rbheap_short(heap, rbheap_shape_field(heap, cursor->shape, at->shape_count));
    cursor->key = memory_word(memory, rbheap_shape_field(heap, cursor->shape, at->shape_name));
    cursor->value = memory_word(memory, cursor->values + (count - 1) * 8);
    cursor->shape = memory_word(memory, rbheap_shape_field(heap, cursor->shape, at->shape_parent)) %
                    RUBY_MOST_SHAPES;
    return count;
}

void rbclass_learn_name_key(Rbheap *heap, uint64_t object_class)
{
    if (heap->at.class_name)
        return;
    // The name is its first variable. Any that a program adds come later, and so have larger IDs.
    for (struct variables each = variables_of(heap, object_class); next_variable(heap, &each);) {
        g_autofree char *text = read_string(heap, each.value);
        if (!g_strcmp0(text, "Object") && (!heap->name_key || each.key < heap->name_key))
            heap->name_key = each.key;
    }
}

static char *own_name(Rbheap *heap, uint64_t class)
{
    if (heap->at.class_name)
        return read_string(heap, memory_word(heap->memory, class + heap->at.class_name));
    for (struct variables each = variables_of(heap, class); next_variable(heap, &each);)
        if (each.key == heap->name_key)
            return read_string(heap, each.value);
    return nullptr;
}

uint64_t rbclass_real(Rbheap *heap, uint64_t class)
{
    for (int i = 0; i < MAX_ANCESTORS && pages_spend(heap->pages, GRAIN); i++) {
        uint64_t flags = flags_of(heap, class);
        enum ruby_type type = rbflags_type(flags);

        if (type == TYPE_CLASS && !(flags & heap->at.class_singleton_flag))
            return class;
        if (type != TYPE_CLASS && type != TYPE_ICLASS)
            break;
        class = memory_word(heap->memory, class + heap->at.class_super);
    }
    return 0;
}

uint64_t rbclass_superclass(Rbheap *heap, uint64_t class)
{
    return rbclass_real(heap, memory_word(heap->memory, class + heap->at.class_super));
}

const char *rbclass_name(Rbheap *heap, uint64_t class)
{
    for (int i = 0; i < MAX_ANCESTORS && class; i++, class = rbclass_superclass(heap, class)) {
        g_autofree char *name = own_name(heap, class);
        // Such a name holds the address of the anonymous module that the class is in.
        if (!name || g_str_has_prefix(name, "#<"))
            continue;
        g_autofree char *anonymous = i ? g_strdup_printf("(anonymous %s)", name) : nullptr;
        return text_keep(heap->names, i ? anonymous : name);
    }
    return text_name("(anonymous)");
}
