#include "pprof/code_read.h"

#include "base/text.h"
#include "pprof/pprof.h"
#include "profile/sift.h"

#include <inttypes.h>

// The frames of one location.
struct place {
    size_t count;
    struct {
        struct frame frame;
        uint64_t key;
    } of[];
};

struct code_reader {
    const Pb__Profile *message;
    const char **texts;                        // of the strings that have been asked for
    GHashTable *functions, *mappings, *places; // by id
};

const char *code_text(const CodeReader *reader, int64_t place)
{
    if (place <= 0 || (size_t)place >= reader->message->n_string_table)
        return nullptr;
    if (!reader->texts[place])
        reader->texts[place] = text_name(reader->message->string_table[place]);
    return reader->texts[place];
}

static void *find(GHashTable *table, uint64_t id)
{
    return g_hash_table_lookup(table, GSIZE_TO_POINTER(id));
}

static struct frame frame_at(const CodeReader *reader, const Pb__Location *location)
{
    const Pb__Mapping *mapping = find(reader->mappings, location->mapping_id);

    if (!mapping)
        return (struct frame){.offset = location->address};
    return (struct frame){
        .module = code_text(reader, mapping->filename),
        .build_id = code_text(reader, mapping->build_id),
        .offset = location->address - mapping->memory_start + mapping->file_offset,
    };
}

static void read_line(const CodeReader *reader, const Pb__Line *line, struct frame *frame,
                      Profile *profile)
{
    const Pb__Function *function = find(reader->functions, line->function_id);

    if (function) {
        frame->function =
            code_text(reader, function->name ? function->name : function->system_name);
        frame->file = code_text(reader, function->filename);
    }
    frame->line = CLAMP(line->line, 0, G_MAXUINT);
    frame->named = frame->function;
    if (line->frame) {
        frame->kind = record_frame_kind(line->frame->kind, profile);
        frame->displacement = line->frame->displacement;
        frame->named = line->frame->named;
        frame->inlined = line->frame->inlined;
    }
}

static const char *name_by_offset(const struct frame *frame)
{
    g_autofree char *module = g_path_get_basename(frame->module ? frame->module : "[unknown]");
    g_autofree char *name = g_strdup_printf("%s+0x%" PRIx64, module, frame->offset);
    return text_name(name);
}

static struct place *read_place(const CodeReader *reader, const Pb__Location *location,
                                const Loaded *loaded)
{
    size_t count = MAX(location->n_line, 1);
    struct place *place = g_malloc(sizeof(*place) + count * sizeof(*place->of));
    // Other writers give no distance from a function's start, by which we would show an offset.
    bool with_offsets = reader->message->record && !g_str_equal(loaded->command, "top");

    place->count = count;
    for (size_t i = 0; i < count; i++) {
        struct frame frame = frame_at(reader, location);
        frame.inlined = i + 1 < count;
        if (location->n_line)
            read_line(reader, location->line[i], &frame, loaded->profile);
        if (!frame.function)
            frame.function = name_by_offset(&frame);
        place->of[i].frame = frame;
        place->of[i].key = frame_key(&frame, with_offsets);
    }
    return place;
}

static bool check_samples(const CodeReader *reader, GError **error)
{
    size_t frames = 0;

    for (size_t i = 0; i < reader->message->n_sample; i++) {
        const Pb__Sample *sample = reader->message->sample[i];
        for (size_t at = 0; at < sample->n_location_id; at++) {
            const struct place *place = find(reader->places, sample->location_id[at]);
            if (!place)
                return fail(error, PPROF_IS_DAMAGED);
            if ((frames += place->count) > PPROF_MOST_FRAMES)
                return fail(error, "its stacks have over %d frames, the limit for a profile",
                            PPROF_MOST_FRAMES);
        }
    }
    return true;
}

CodeReader *code_reader_new(const Pb__Profile *message, Loaded *loaded, GError **error)
{
    g_autoptr(CodeReader) reader = g_new(CodeReader, 1);

    *reader = (CodeReader){message, g_new0(const char *, message->n_string_table),
                           g_hash_table_new(nullptr, nullptr), g_hash_table_new(nullptr, nullptr),
                           g_hash_table_new(nullptr, nullptr)};
    for (size_t i = 0; i < message->n_function; i++)
        g_hash_table_insert(reader->functions, GSIZE_TO_POINTER(message->function[i]->id),
                            message->function[i]);
    for (size_t i = 0; i < message->n_mapping; i++)
        g_hash_table_insert(reader->mappings, GSIZE_TO_POINTER(message->mapping[i]->id),
                            message->mapping[i]);
    for (size_t i = 0; i < message->n_location; i++) {
        struct place *place = read_place(reader, message->location[i], loaded);
        g_ptr_array_add(loaded->frames, place);
        g_hash_table_insert(reader->places, GSIZE_TO_POINTER(message->location[i]->id), place);
    }
    return check_samples(reader, error) ? g_steal_pointer(&reader) : nullptr;
}

void code_reader_free(CodeReader *reader)
{
    g_hash_table_unref(reader->functions);
    g_hash_table_unref(reader->mappings);
    g_hash_table_unref(reader->places);
    g_free(reader->texts);
    g_free(reader);
}

struct backtrace *code_backtrace(const CodeReader *reader, const Pb__Sample *sample, enum loss cut,
                                 uint64_t *key)
{
    g_autofree const struct place **places = g_new(const struct place *, sample->n_location_id);
    size_t depth = 0;

    for (size_t i = 0; i < sample->n_location_id; i++) {
        places[i] = find(reader->places, sample->location_id[i]);
        depth += places[i]->count;
    }
    struct backtrace *backtrace =
        g_atomic_rc_box_alloc(sizeof(*backtrace) + depth * sizeof(void *));

    backtrace->cut = *key = cut;
    backtrace->depth = depth;
    for (size_t i = sample->n_location_id; i--;) {
        for (size_t line = places[i]->count; line--;) {
            backtrace->frames[--depth] = &places[i]->of[line].frame;
            *key = key_with(*key, places[i]->of[line].key);
        }
    }
    return backtrace;
}
