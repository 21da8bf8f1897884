#include "symbol/frames.h"

#include "base/text.h"

#include <inttypes.h>
#include <string.h>

#define OVERHEAD 48 // of a block and its place in a table

struct frames {
    GHashTable *all;
    GHashTable *strings; // those that have been counted
    size_t bytes, most_bytes;
};

static unsigned hash_frame(const void *data)
{
    const struct frame *frame = data;
    unsigned place = g_direct_hash(frame->file) * 31 + g_direct_hash(frame->module);
    return ((place * 31 + g_direct_hash(frame->function)) * 31 + frame->line) * 31 + frame->offset;
}

static gboolean frames_equal(const void *left, const void *right)
{
    const struct frame *a = left, *b = right;
    return a->kind == b->kind && a->function == b->function && a->file == b->file &&
           a->line == b->line && a->module == b->module && a->build_id == b->build_id &&
           a->offset == b->offset && a->displacement == b->displacement && a->named == b->named &&
           a->inlined == b->inlined;
}

Frames *frames_new(size_t most_bytes)
{
    Frames *frames = g_new0(Frames, 1);
    frames->all = g_hash_table_new_full(hash_frame, frames_equal, g_free, nullptr);
    frames->strings = g_hash_table_new(nullptr, nullptr);
    frames->most_bytes = most_bytes;
    return frames;
}

void frames_free(Frames *frames)
{
    g_hash_table_unref(frames->all);
    g_hash_table_unref(frames->strings);
    g_free(frames);
}

static void keep_string(Frames *frames, const char *text)
{
    if (text && g_hash_table_add(frames->strings, (void *)text_name(text)))
        frames->bytes += strlen(text) + OVERHEAD;
}

const struct frame *frames_keep(Frames *frames, struct frame frame)
{
    frame.named = frame.function;
    if (!frame.named && frame.kind != FRAME_NATIVE) {
        frame.function = text_name("[unknown]");
    } else if (!frame.named) {
        g_autofree char *module = g_path_get_basename(frame.module);
        g_autofree char *name = g_strdup_printf("%s+0x%" PRIx64, module, frame.offset);
        frame.function = text_name(name);
    }
    struct frame *kept = g_hash_table_lookup(frames->all, &frame);
    if (!kept) {
        kept = g_memdup2(&frame, sizeof(frame));
        g_hash_table_add(frames->all, kept);
        frames->bytes += sizeof(frame) + OVERHEAD;
        keep_string(frames, frame.function);
        keep_string(frames, frame.file);
        keep_string(frames, frame.module);
        keep_string(frames, frame.build_id);
    }
    return kept;
}

const struct frame *frames_overflow(const Frames *frames)
{
    static const struct frame overflow = {.function = "[unknown]", .module = "[unknown]"};
    return frames->bytes > frames->most_bytes ? &overflow : nullptr;
}

void frames_note_overflow(GArray *notices)
{
    notices_add(notices, "names_missing",
                "there is no room for more names, so some frames have none; name a target, or "
                "start heapsnoop again");
}
