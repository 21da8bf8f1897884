#include "view/frames.h"

#include <inttypes.h>
#include <string.h>

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

// With no line, only this tells two calls in a function apart. An inlined one has no start.
static void append_function(GString *text, const struct frame *frame)
{
    g_string_append(text, frame->function);
    if (frame->displacement && frame->named && !frame->line && !frame->inlined)
        g_string_append_printf(text, "+0x%" PRIx64, frame->displacement);
}

static void append_place(GString *text, const char *gap, const char *file, unsigned line)
{
    g_string_append(text, gap);
    g_string_append(text, file);
    if (line)
        g_string_append_printf(text, ":%u", line);
}

static void append_module(GString *text, const char *module)
{
    // Such as [jit], which has no file.
    g_string_append_printf(text, *module == '[' ? "  %s" : "  [%s]", base_name(module));
}

char *frame_in_full(const struct frame *frame)
{
    GString *text = g_string_new(nullptr);

    append_function(text, frame);
    if (frame->file)
        append_place(text, "  ", frame->file, frame->line);
    if (frame->inlined)
        g_string_append(text, "  (inlined)");
    else if (frame->module && frame->named)
        append_module(text, frame->module);
    return g_string_free(text, false);
}

// The > that closes the < at `open`, or null.
static const char *closing(const char *open)
{
    int depth = 0;
    for (const char *at = open; *at; at++) {
        depth += (*at == '<') - (*at == '>' && at[-1] != '-');
        if (!depth)
            return at;
    }
    return nullptr;
}

// Template arguments would fill the screen. Those of <module> and <T as Trait> follow no name.
static void append_without_arguments(GString *text, const char *name)
{
    for (const char *at = name; *at; at++) {
        bool opens = *at == '<' && at > name && (g_ascii_isalnum(at[-1]) || at[-1] == '_') &&
                     !g_str_has_suffix(text->str, "operator");
        const char *end = opens ? closing(at) : nullptr;
        g_string_append_c(text, *at);
        if (opens && !end) {
            g_string_append(text, at + 1);
            return;
        }
        at = end ? end - 1 : at;
    }
}

char *frame_in_brief(const struct frame *frame)
{
    GString *text = g_string_new(nullptr);

    append_without_arguments(text, frame->function);
    if (frame->file)
        append_place(text, " ", base_name(frame->file), frame->line);
    if (frame->inlined)
        g_string_append(text, " [i]");
    return g_string_free(text, false);
}

unsigned frames_alike(const struct backtrace *backtrace, unsigned first)
{
    const struct frame *a = backtrace->frames[first];
    unsigned end = first + 1;

    for (; end < backtrace->depth; end++) {
        const struct frame *b = backtrace->frames[end];
        if (a->function != b->function || a->file != b->file || a->line != b->line ||
            a->module != b->module || a->inlined != b->inlined ||
            (!a->line && a->offset != b->offset))
            break;
    }
    return end - first;
}

unsigned frames_nameless(const struct backtrace *backtrace, unsigned first)
{
    unsigned end = first;

    for (; end < backtrace->depth; end++) {
        const struct frame *frame = backtrace->frames[end];
        if (frame->named || frame->file || frame->module != backtrace->frames[first]->module)
            break;
    }
    return end - first;
}

char *frames_cut(const struct backtrace *backtrace)
{
    return g_strdup_printf("[cut short: %s]", loss_name(backtrace->cut));
}

// Frames recur in many stacks, so each is worded once.
static const char *frame_to_join(GHashTable *known, const struct frame *frame)
{
    char *words = g_hash_table_lookup(known, frame);
    if (words)
        return words;

    GString *text = g_string_new(nullptr);
    append_function(text, frame);
    if (frame->file)
        append_place(text, " ", base_name(frame->file), frame->line);
    if (frame->inlined)
        g_string_append(text, " (inlined)");
    g_string_replace(text, ";", "\\x3b", 0); // as in Rust's [u8; 4]
    words = g_string_free(text, false);
    g_hash_table_insert(known, (void *)frame, words);
    return words;
}

char *frames_joined(const struct backtrace *backtrace, GHashTable *known)
{
    GString *text = g_string_new(nullptr);

    for (unsigned i = 0; i < backtrace->depth; i++) {
        if (i)
            g_string_append_c(text, ';');
        g_string_append(text, frame_to_join(known, backtrace->frames[i]));
    }
    if (backtrace->cut) {
        g_autofree char *cut = frames_cut(backtrace);
        g_string_append_printf(text, "%s%s", text->len ? ";" : "", cut);
    }
    return g_string_free(text, false);
}

char *frame_folded(const struct frame *frame, enum by by)
{
    const char *file = frame->file ? frame->file : frame->module;
    const char *place = by == BY_MODULE && frame->module ? frame->module : file;
    GString *text = g_string_new(by >= BY_FILE && place ? base_name(place) : frame->function);

    if (by <= BY_LINE && frame->file)
        append_place(text, " ", base_name(frame->file), frame->line);
    g_string_replace(text, ";", "\\x3b", 0);
    return g_string_free(text, false);
}

char *location_in_full(const struct location *location)
{
    if (!location->function && !location->file)
        return g_strdup(location->module ? location->module : "[unknown]");
    GString *text = g_string_new(nullptr);

    if (location->line)
        append_place(text, "", location->file, location->line);
    if (location->function)
        g_string_append_printf(text, "%s%s", text->len ? "  " : "", location->function);
    if (location->file && !location->line)
        append_place(text, text->len ? "  " : "", location->file, 0);
    if (location->module && (location->named || location->file))
        append_module(text, location->module);
    return g_string_free(text, false);
}

char *location_in_brief(const struct location *location)
{
    struct frame frame = {
        .function = location->function, .file = location->file, .line = location->line};
    return frame.function && frame.file ? frame_in_brief(&frame) : location_in_full(location);
}
