#include "pprof/code_write.h"

#include "base/memo.h"
#include "base/text.h"

#include <string.h>

// Every mapping starts at 0, so that an address is an offset in its file.
#define MAPPING_LIMIT (1ULL << 56)

// A list of messages whose ids count from 1, and which are found by a few pointers.
struct numbered {
    GPtrArray *messages;
    GHashTable *ids;
};

struct key {
    const void *const *pointers;
    unsigned count;
};

struct code_writer {
    bool is_plain;
    Arena arena;
    GPtrArray *strings;
    GHashTable *string_places;
    struct numbered functions, mappings, locations;
    struct memo lone_frames; // the ids of their locations
};

static unsigned hash_key(const void *data)
{
    const struct key *key = data;
    uint64_t hash = 0;

    for (unsigned i = 0; i < key->count; i++)
        hash = (hash ^ (uintptr_t)key->pointers[i]) * 0x9e3779b97f4a7c15;
    return hash >> 32;
}

static int keys_equal(const void *left, const void *right)
{
    const struct key *a = left, *b = right;
    return a->count == b->count && !memcmp(a->pointers, b->pointers, a->count * sizeof(void *));
}

static struct numbered numbered_new(void)
{
    return (struct numbered){g_ptr_array_new(), g_hash_table_new(hash_key, keys_equal)};
}

static void numbered_clear(struct numbered *list)
{
    g_ptr_array_unref(list->messages);
    g_hash_table_unref(list->ids);
}

static uint64_t find(const struct numbered *list, struct key key)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(list->ids, &key));
}

static uint64_t add(CodeWriter *writer, struct numbered *list, struct key key, void *message)
{
    struct key *kept = arena_take(&writer->arena, sizeof(key) + key.count * sizeof(void *));

    *kept = (struct key){memcpy(kept + 1, key.pointers, key.count * sizeof(void *)), key.count};
    g_ptr_array_add(list->messages, message);
    g_hash_table_insert(list->ids, kept, GSIZE_TO_POINTER(list->messages->len));
    return list->messages->len;
}

CodeWriter *code_writer_new(bool is_plain)
{
    CodeWriter *writer = g_new(CodeWriter, 1);

    *writer = (CodeWriter){
        .is_plain = is_plain,
        .strings = g_ptr_array_new_with_free_func(g_free),
        .string_places = g_hash_table_new(text_hash, g_str_equal),
        .functions = numbered_new(),
        .mappings = numbered_new(),
        .locations = numbered_new(),
    };
    g_ptr_array_add(writer->strings, g_strdup(""));
    return writer;
}

void code_writer_free(CodeWriter *writer)
{
    numbered_clear(&writer->functions);
    numbered_clear(&writer->mappings);
    numbered_clear(&writer->locations);
    g_hash_table_unref(writer->string_places);
    g_ptr_array_unref(writer->strings);
    arena_clear(&writer->arena);
    g_free(writer);
}

int64_t code_string(CodeWriter *writer, const char *text)
{
    if (!text)
        return 0;
    unsigned place = GPOINTER_TO_UINT(g_hash_table_lookup(writer->string_places, text));
    if (!place) {
        place = writer->strings->len;
        g_ptr_array_add(writer->strings, g_strdup(text));
        g_hash_table_insert(writer->string_places, writer->strings->pdata[place],
                            GUINT_TO_POINTER(place));
    }
    return place;
}

static uint64_t function_id(CodeWriter *writer, const struct frame *frame)
{
    struct key key = {(const void *[]){frame->function, frame->file}, 2};
    uint64_t id = find(&writer->functions, key);
    if (id)
        return id;

    // With no system name, pprof does not take <module> for a C++ template and strip it.
    Pb__Function *function = NEW(&writer->arena, pb__function);
    function->name = code_string(writer, frame->function);
    function->filename = code_string(writer, frame->file);
    return function->id = add(writer, &writer->functions, key, function);
}

static uint64_t mapping_id(CodeWriter *writer, const struct frame *frame)
{
    struct key key = {(const void *[]){frame->module, frame->build_id}, 2};
    uint64_t id = find(&writer->mappings, key);
    if (id || !frame->module)
        return id;

    Pb__Mapping *mapping = NEW(&writer->arena, pb__mapping);
    mapping->memory_limit = MAPPING_LIMIT;
    mapping->filename = code_string(writer, frame->module);
    mapping->build_id = code_string(writer, frame->build_id);
    mapping->has_functions = mapping->has_filenames = true;
    mapping->has_line_numbers = mapping->has_inline_frames = true;
    return mapping->id = add(writer, &writer->mappings, key, mapping);
}

static Pb__Line *line_of(CodeWriter *writer, const struct frame *frame)
{
    Pb__Line *line = NEW(&writer->arena, pb__line);

    line->function_id = function_id(writer, frame);
    line->line = frame->line;
    if (writer->is_plain)
        return line;
    line->frame = NEW(&writer->arena, pb__frame);
    line->frame->kind = (char *)frame_kind_name(frame->kind);
    line->frame->displacement = frame->displacement;
    line->frame->named = frame->named;
    line->frame->inlined = frame->inlined;
    return line;
}

static uint64_t location_id(CodeWriter *writer, const struct frame *const *frames, unsigned count)
{
    struct key key = {(const void *const *)frames, count};
    uint64_t id = find(&writer->locations, key);
    if (id)
        return id;

    Pb__Location *location = NEW(&writer->arena, pb__location);
    location->mapping_id = mapping_id(writer, *frames);
    location->address = (*frames)->offset;
    RESERVE(&writer->arena, location, line, count);
    for (unsigned i = 0; i < count; i++)
        APPEND(location, line, line_of(writer, frames[i]));
    return location->id = add(writer, &writer->locations, key, location);
}

static uint64_t recent_location_id(CodeWriter *writer, const struct frame *const *frames,
                                   unsigned count)
{
    if (count > 1)
        return location_id(writer, frames, count);
    void **id = memo_place(&writer->lone_frames, (uintptr_t)*frames);
    if (!*id)
        *id = GSIZE_TO_POINTER(location_id(writer, frames, 1));
    return GPOINTER_TO_SIZE(*id);
}

static bool is_inlined_into(const struct frame *inner, const struct frame *outer)
{
    return inner->inlined && inner->offset == outer->offset && inner->module == outer->module &&
           inner->build_id == outer->build_id;
}

void code_locate(CodeWriter *writer, Arena *arena, const struct backtrace *backtrace,
                 Pb__Sample *sample)
{
    const struct frame *const *frames = backtrace->frames;

    RESERVE(arena, sample, location_id, backtrace->depth);
    for (unsigned first = 0, end = 1; first < backtrace->depth; first = end++) {
        while (end < backtrace->depth && is_inlined_into(frames[end - 1], frames[end]))
            end++;
        APPEND(sample, location_id, recent_location_id(writer, frames + first, end - first));
    }
}

uint64_t code_caption(CodeWriter *writer, const char *text)
{
    struct frame *frame = arena_take(&writer->arena, sizeof(*frame));
    int64_t place = code_string(writer, text);

    frame->function = writer->strings->pdata[place];
    return location_id(writer, (const struct frame *[]){frame}, 1);
}

void code_tables(const CodeWriter *writer, Pb__Profile *message)
{
    message->string_table = (char **)writer->strings->pdata;
    message->n_string_table = writer->strings->len;
    message->function = (Pb__Function **)writer->functions.messages->pdata;
    message->n_function = writer->functions.messages->len;
    message->mapping = (Pb__Mapping **)writer->mappings.messages->pdata;
    message->n_mapping = writer->mappings.messages->len;
    message->location = (Pb__Location **)writer->locations.messages->pdata;
    message->n_location = writer->locations.messages->len;
}
