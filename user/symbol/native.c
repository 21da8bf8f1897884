#include "symbol/native.h"

#include "base/scope.h"
#include "base/text.h"
#include "include/unwind.h"
#include "symbol/symbols.h"

#include <inttypes.h>

struct file {
    int fd; // -1 once it is retired
    const char *path;
    Symbols *symbols;
};

struct cached_frame {
    uint64_t key;
    struct frame frame;
};

struct native_names {
    GMutex mutex;
    GHashTable *files;
    GHashTable *frames;
};

static void free_file(void *data)
{
    struct file *file = data;
    symbols_free(file->symbols);
    g_free(file);
}

NativeNames *native_names_new(void)
{
    NativeNames *names = g_new0(NativeNames, 1);
    names->files = g_hash_table_new_full(NULL, NULL, NULL, free_file);
    names->frames = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    return names;
}

void native_names_free(NativeNames *names)
{
    if (!names)
        return;
    g_hash_table_unref(names->files);
    g_hash_table_unref(names->frames);
    g_free(names);
}

void native_add_file(NativeNames *names, uint32_t id, int fd, const char *path)
{
    LOCK(&names->mutex);
    struct file file = {fd, text_name(path), NULL};
    g_hash_table_insert(names->files, GUINT_TO_POINTER(id), g_memdup2(&file, sizeof(file)));
}

static const Symbols *file_symbols(struct file *file)
{
    if (!file->symbols)
        file->symbols = symbols_read(file->fd);
    return file->symbols;
}

void native_retire_file(NativeNames *names, uint32_t id, bool keep_names)
{
    LOCK(&names->mutex);
    struct file *file = g_hash_table_lookup(names->files, GUINT_TO_POINTER(id));
    if (file && keep_names) {
        file_symbols(file);
        file->fd = -1;
    } else {
        g_hash_table_remove(names->files, GUINT_TO_POINTER(id));
    }
}

void native_drop_retired(NativeNames *names)
{
    LOCK(&names->mutex);
    table_each(struct file, file, names->files)
        if (file->fd < 0)
            g_hash_table_iter_remove(&file_at);
}

static const struct frame *name_frame(NativeNames *names, uint64_t key)
{
    struct cached_frame *cached = g_hash_table_lookup(names->frames, &key);
    if (cached)
        return &cached->frame;

    struct file *file = g_hash_table_lookup(names->files, GUINT_TO_POINTER(FRAME_FILE(key)));
    struct frame frame = {.module = file ? file->path : "[unknown]", .offset = FRAME_OFFSET(key)};
    g_autofree char *name =
        file ? symbols_find(file_symbols(file), frame.offset, &frame.displacement) : NULL;
    frame.named = name;
    if (!name) {
        g_autofree char *module = g_path_get_basename(frame.module);
        name = g_strdup_printf("%s+0x%" PRIx64, module, frame.offset);
    }
    frame.function = text_name(name);
    cached = g_memdup2(&(struct cached_frame){key, frame}, sizeof(*cached));
    g_hash_table_add(names->frames, cached);
    return &cached->frame;
}

void native_name(NativeNames *names, G_GNUC_UNUSED uint32_t process, uint64_t frame,
                 GPtrArray *frames)
{
    LOCK(&names->mutex);
    g_ptr_array_add(frames, (void *)name_frame(names, frame));
}
