// Reads strings, dicts and code.
#include "census/pyheap.h"

#define MAX_NAME 200 // characters
#define GENERAL_ENTRY 24
#define STRING_ENTRY 16 // with no hash
#define MAX_FRAME_SLOTS (1 << 20)

bool pytext_of(const Pyheap *heap, uint64_t address, const uint8_t *head, struct pytext *text)
{
    const struct python_layout *at = &heap->core;
    uint32_t state = half_in(head, at->string_state) >> at->string_kind_bit;

    text->length = word_in(head, at->string_length);
    text->width = state & 7;
    text->is_compact = state & 8;
    text->is_ascii = state & 16;
    text->data = !text->is_compact ? word_in(head, at->compact_data)
                                   : address + (text->is_ascii ? at->ascii_data : at->compact_data);
    return text->length < MAX_ITEMS && (text->width == 1 || text->width == 2 || text->width == 4);
}

static bool read_text(Pyheap *heap, uint64_t address, struct pytext *text)
{
    uint8_t head[OBJECT_HEAD_BYTES];

    if (!may_be_pointer(address) ||
        memory_word(heap->memory, address + heap->core.object_type) != heap->str_type)
        return false;
    memory_read(heap->memory, address, head, sizeof(head));
    return pytext_of(heap, address, head, text);
}

char *pytext_read(Pyheap *heap, uint64_t address)
{
    uint8_t characters[MAX_NAME * 4];
    struct pytext text;

    if (!read_text(heap, address, &text) ||
        !memory_read(heap->memory, text.data, characters, MIN(text.length, MAX_NAME) * text.width))
        return nullptr;

    GString *utf8 = g_string_new(nullptr);
    for (size_t i = 0; i < MIN(text.length, MAX_NAME); i++) {
        gunichar character = 0;
        memcpy(&character, characters + i * text.width, text.width);
        if (character)
            g_string_append_unichar(utf8, character);
        else
            g_string_append(utf8, "\\x00");
    }
    if (text.length > MAX_NAME)
        g_string_append(utf8, "...");
    return g_string_free(utf8, false);
}

uint64_t pykeys_bytes(const Pyheap *heap, uint64_t slots, unsigned entry_bytes)
{
    unsigned index_bytes = slots <= UINT8_MAX    ? 1
                           : slots <= UINT16_MAX ? 2
                           : slots <= UINT32_MAX ? 4
                                                 : 8;
    return heap->at.keys_indices + slots * index_bytes + slots * 2 / 3 * entry_bytes;
}

bool pykeys_read(Pyheap *heap, uint64_t address, struct pykeys *keys)
{
    const struct python_heap_layout *at = &heap->at;
    uint8_t head[40];

    memory_read(heap->memory, address, head, sizeof(head));
    keys->references = word_in(head, 0);
    keys->slots = at->keys_size != ABSENT ? word_in(head, at->keys_size)
                                          : 1ULL << (head[at->keys_log_size] & 63);
    keys->entry_bytes =
        at->keys_kind != ABSENT && head[at->keys_kind] ? STRING_ENTRY : GENERAL_ENTRY;
    keys->count = word_in(head, at->keys_entries);
    keys->usable = word_in(head, at->keys_usable);
    keys->bytes = pykeys_bytes(heap, keys->slots, keys->entry_bytes);
    uint64_t room = keys->slots * 2 / 3;
    keys->entries = address + keys->bytes - room * keys->entry_bytes;
    return keys->references && keys->slots < MAX_ITEMS && keys->count <= room &&
           keys->usable <= room - keys->count;
}

struct pydict_cursor pydict_start(Pyheap *heap, uint64_t dict)
{
    struct pydict_cursor cursor = {};

    if (!may_be_pointer(dict) || memory_word(heap->memory, dict + heap->at.dict_values) ||
        !pykeys_read(heap, memory_word(heap->memory, dict + heap->at.dict_keys), &cursor.keys))
        cursor.keys.count = 0;
    return cursor;
}

bool pydict_next(Pyheap *heap, struct pydict_cursor *cursor)
{
    uint64_t pair[2];

    while (cursor->next < cursor->keys.count && pages_spend(heap->pages, OBJECT_HEAD_BYTES)) {
        uint64_t end = cursor->keys.entries + ++cursor->next * cursor->keys.entry_bytes;
        if (!memory_read(heap->memory, end - sizeof(pair), pair, sizeof(pair)))
            return false;
        cursor->key = pair[0];
        cursor->value = pair[1];
        if (cursor->key && cursor->value)
            return true;
    }
    return false;
}

uint64_t pydict_get(Pyheap *heap, uint64_t dict, const char *name)
{
    for (struct pydict_cursor cursor = pydict_start(heap, dict); pydict_next(heap, &cursor);) {
        if (memory_word(heap->memory, cursor.key + heap->core.string_length) != strlen(name))
            continue;
        g_autofree char *key = pytext_read(heap, cursor.key);
        if (!g_strcmp0(key, name))
            return cursor.value;
    }
    return 0;
}

bool pycode_slots(Pyheap *heap, uint64_t code, uint64_t *variables, uint64_t *stack)
{
    Memory *memory = heap->memory;

    if (!may_be_pointer(code) ||
        memory_word(memory, code + heap->core.object_type) != heap->code_type)
        return false;
    *variables = memory_word(memory, memory_word(memory, code + heap->at.code_local_names) +
                                         heap->core.object_size);
    *stack = (uint32_t)memory_word(memory, code + heap->at.code_stack_size);
    return *variables < MAX_FRAME_SLOTS && *stack < MAX_FRAME_SLOTS;
}
