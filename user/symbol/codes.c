#include "symbol/codes.h"

#include "base/scope.h"
#include "base/text.h"
#include "runtime/python_lines.h"
#include "runtime/ruby.h"
#include "symbol/frames.h"

#define MAX_CODE_BYTES (256 << 20) // in one generation; further codes have no names
#define CODE_OVERHEAD 256
#define USUAL_CODE_BYTES 1024

struct code {
    uint64_t id;
    unsigned first_line;
    struct {
        GByteArray *bytes; // null until a piece has come
        unsigned format, length;
    } parts[PART_COUNT];
    GHashTable *frames; // by instruction; null until one is named
};

struct codes {
    GMutex mutex;
    GHashTable *codes, *old_codes;
    size_t bytes;
    bool has_dropped;
    Frames *frames;
};

static void free_code(void *data)
{
    struct code *code = data;
    for (int i = 0; i < PART_COUNT; i++)
        g_clear_pointer(&code->parts[i].bytes, g_byte_array_unref);
    g_clear_pointer(&code->frames, g_hash_table_unref);
    g_free(code);
}

static GHashTable *new_codes(void)
{
    return g_hash_table_new_full(g_int64_hash, g_int64_equal, free_code, nullptr);
}

Codes *codes_new(size_t most_frame_bytes)
{
    Codes *names = g_new0(Codes, 1);
    names->codes = new_codes();
    names->old_codes = new_codes();
    names->frames = frames_new(most_frame_bytes);
    return names;
}

void codes_free(Codes *names)
{
    if (!names)
        return;
    g_hash_table_unref(names->codes);
    g_hash_table_unref(names->old_codes);
    frames_free(names->frames);
    g_free(names);
}

void codes_add_piece(Codes *names, const struct code_piece *piece, size_t size)
{
    LOCK(&names->mutex);
    struct code *code = g_hash_table_lookup(names->codes, &piece->code);
    size_t length = size - offsetof(struct code_piece, words);

    if (names->bytes > MAX_CODE_BYTES) {
        names->has_dropped = true;
        return;
    }
    if (!code) {
        code = g_new0(struct code, 1);
        names->bytes += CODE_OVERHEAD;
        code->id = piece->code;
        code->first_line = piece->first_line;
        g_hash_table_add(names->codes, code);
    }
    GByteArray **bytes = &code->parts[piece->part].bytes;
    *bytes = *bytes ? *bytes : g_byte_array_new();
    code->parts[piece->part].format = piece->format;
    code->parts[piece->part].length = piece->length;
    // Several threads may send the same code at once.
    if (piece->offset == (*bytes)->len) {
        g_byte_array_append(*bytes, (const uint8_t *)piece->words, length);
        names->bytes += length;
    }
}

size_t codes_count(Codes *names)
{
    LOCK(&names->mutex);
    return MAX(g_hash_table_size(names->codes), names->bytes / USUAL_CODE_BYTES);
}

void codes_age(Codes *names)
{
    LOCK(&names->mutex);
    g_hash_table_unref(names->old_codes);
    names->old_codes = names->codes;
    names->codes = new_codes();
    names->bytes = 0;
}

static const char *python_text(const struct code *code, enum code_part part)
{
    const GByteArray *bytes = code->parts[part].bytes;
    unsigned width = code->parts[part].format;
    g_autoptr(GString) text = g_string_new(nullptr);

    if (!bytes || (width != 1 && width != 2 && width != 4))
        return nullptr;
    for (unsigned at = 0; at + width <= bytes->len; at += width) {
        gunichar character = 0;
        memcpy(&character, bytes->data + at, width);
        // So Python keeps a byte of a path that is not in the file system's encoding.
        if (character >= 0xdc80 && character <= 0xdcff)
            g_string_append_c(text, (char)character);
        else
            g_string_append_unichar(text, character && g_unichar_validate(character) ? character
                                                                                     : 0xfffd);
    }
    return text_name(text->str);
}

static const struct frame *shared_frame(Codes *names, enum frame_kind kind, const char *function,
                                        const char *file, unsigned line)
{
    return frames_keep(
        names->frames,
        (struct frame){.kind = kind, .function = function, .file = file, .line = line});
}

static unsigned python_line(const struct code *code, unsigned instruction)
{
    const GByteArray *bytes = code->parts[PART_LINES].bytes;
    unsigned format = code->parts[PART_LINES].format;

    if (!bytes || bytes->len != code->parts[PART_LINES].length || format == LINES_UNREAD)
        return 0;
    return python_line_of(&(struct line_table){format, code->first_line, bytes->data, bytes->len},
                          instruction);
}

static const struct frame *python_frame(Codes *names, const struct code *code, unsigned instruction)
{
    return shared_frame(names, FRAME_PYTHON, python_text(code, PART_NAME),
                        python_text(code, PART_FILE), python_line(code, instruction));
}

// Null if it is empty.
static char *ruby_text(const struct code *code, enum code_part part)
{
    const GByteArray *bytes = code->parts[part].bytes;
    return bytes && bytes->len ? g_strndup((const char *)bytes->data, bytes->len) : nullptr;
}

static const struct frame *ruby_frame(Codes *names, const struct code *code, unsigned line)
{
    g_autofree char *label = ruby_text(code, PART_NAME), *file = ruby_text(code, PART_FILE),
                    *owner = ruby_text(code, PART_OWNER);
    g_autofree char *function = label ? ruby_qualify(label, owner, code->parts[PART_OWNER].format)
                                      : g_strdup(ruby_usual_label(code->parts[PART_NAME].format));

    return shared_frame(names, FRAME_RUBY, text_name(function), text_name(file), line);
}

static size_t received(const struct code *code)
{
    size_t bytes = 0;

    for (size_t part = 0; code && part < G_N_ELEMENTS(code->parts); part++)
        bytes += code->parts[part].bytes ? code->parts[part].bytes->len : 0;
    return bytes;
}

const struct frame *codes_name(Codes *names, uint64_t key)
{
    LOCK(&names->mutex);
    uint64_t id = CODE_ID(key);
    unsigned instruction = FRAME_INSTRUCTION(key);
    // The new one may still be arriving, and the old one may have been aged as it arrived.
    struct code *old = g_hash_table_lookup(names->old_codes, &id);
    struct code *new = g_hash_table_lookup(names->codes, &id);
    struct code *code = old && received(old) >= received(new) ? old : new;
    const struct frame *frame =
        code && code->frames ? g_hash_table_lookup(code->frames, GUINT_TO_POINTER(instruction))
                             : nullptr;
    if (frame)
        return frame;
    if (!code || frames_overflow(names->frames))
        return shared_frame(names, FRAME_IS_RUBY(key) ? FRAME_RUBY : FRAME_PYTHON, nullptr, nullptr,
                            0);
    frame = (FRAME_IS_RUBY(key) ? ruby_frame : python_frame)(names, code, instruction);
    code->frames = code->frames ? code->frames : g_hash_table_new(nullptr, nullptr);
    g_hash_table_insert(code->frames, GUINT_TO_POINTER(instruction), (void *)frame);
    return frame;
}

bool codes_overflow(Codes *names)
{
    LOCK(&names->mutex);
    return names->has_dropped || frames_overflow(names->frames);
}

void codes_place_builtins(Codes *names, GPtrArray *frames)
{
    const struct frame *caller = nullptr;

    for (unsigned i = frames->len; i--;) {
        const struct frame *frame = frames->pdata[i];
        if (frame->kind != FRAME_RUBY || !frame->named)
            continue;
        if (frame->file && (!caller || !ruby_is_builtin(frame->file))) {
            caller = frame;
        } else if (caller) {
            LOCK(&names->mutex);
            if (!frames_overflow(names->frames))
                frames->pdata[i] = (void *)shared_frame(names, FRAME_RUBY, frame->function,
                                                        caller->file, caller->line);
        }
    }
}
