#include "symbol/namer.h"

#include "base/scope.h"
#include "base/text.h"
#include "symbol/symbols.h"

#include <inttypes.h>
#include <string.h>

struct file {
    int fd; // -1 once it is retired
    const char *path;
    Symbols *symbols;
};

struct cached_frame {
    uint64_t key;
    struct frame frame;
};

// Two locks, so that reading a large symbol table never holds up the stacks that are coming in.
struct namer {
    GMutex files_mutex;
    GHashTable *files;
    GHashTable *frames;

    GMutex stacks_mutex;
    GHashTable *stacks, *old_stacks; // sets of struct stack_record, by id
};

static void free_file(void *data)
{
    struct file *file = data;
    symbols_free(file->symbols);
    g_free(file);
}

static GHashTable *new_set(void)
{
    return g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
}

Namer *namer_new(void)
{
    Namer *namer = g_new0(Namer, 1);
    namer->files = g_hash_table_new_full(NULL, NULL, NULL, free_file);
    namer->frames = new_set();
    namer->stacks = new_set();
    namer->old_stacks = new_set();
    return namer;
}

void namer_free(Namer *namer)
{
    if (!namer)
        return;
    g_hash_table_unref(namer->files);
    g_hash_table_unref(namer->frames);
    g_hash_table_unref(namer->stacks);
    g_hash_table_unref(namer->old_stacks);
    g_free(namer);
}

void namer_add_file(Namer *namer, uint32_t id, int fd, const char *path)
{
    LOCK(&namer->files_mutex);
    struct file file = {fd, text_name(path), NULL};
    g_hash_table_insert(namer->files, GUINT_TO_POINTER(id), g_memdup2(&file, sizeof(file)));
}

static const Symbols *file_symbols(struct file *file)
{
    if (!file->symbols)
        file->symbols = symbols_read(file->fd);
    return file->symbols;
}

void namer_retire_file(Namer *namer, uint32_t id, bool keep_names)
{
    LOCK(&namer->files_mutex);
    struct file *file = g_hash_table_lookup(namer->files, GUINT_TO_POINTER(id));
    if (file && keep_names) {
        file_symbols(file);
        file->fd = -1;
    } else {
        g_hash_table_remove(namer->files, GUINT_TO_POINTER(id));
    }
}

void namer_drop_retired(Namer *namer)
{
    LOCK(&namer->files_mutex);
    table_each(struct file, file, namer->files)
        if (file->fd < 0)
            g_hash_table_iter_remove(&file_at);
}

void namer_add_stack(Namer *namer, const struct stack_record *record)
{
    LOCK(&namer->stacks_mutex);
    if (!g_hash_table_contains(namer->stacks, record))
        g_hash_table_add(namer->stacks, g_memdup2(record, offsetof(struct stack_record, frames) +
                                                              record->depth * sizeof(uint64_t)));
}

size_t namer_stack_count(Namer *namer)
{
    LOCK(&namer->stacks_mutex);
    return g_hash_table_size(namer->stacks);
}

void namer_age_stacks(Namer *namer)
{
    LOCK(&namer->stacks_mutex);
    g_hash_table_unref(namer->old_stacks);
    namer->old_stacks = namer->stacks;
    namer->stacks = new_set();
}

static bool copy_stack(Namer *namer, uint64_t id, struct stack_record *copy)
{
    LOCK(&namer->stacks_mutex);
    const struct stack_record *record = g_hash_table_lookup(namer->stacks, &id);
    if (!record)
        record = g_hash_table_lookup(namer->old_stacks, &id);
    if (record)
        memcpy(copy, record,
               offsetof(struct stack_record, frames) + record->depth * sizeof(uint64_t));
    return record;
}

static const struct frame *name_frame(Namer *namer, uint64_t key)
{
    struct cached_frame *cached = g_hash_table_lookup(namer->frames, &key);
    if (cached)
        return &cached->frame;

    struct file *file = g_hash_table_lookup(namer->files, GUINT_TO_POINTER(FRAME_FILE(key)));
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
    g_hash_table_add(namer->frames, cached);
    return &cached->frame;
}

struct backtrace *namer_backtrace(Namer *namer, uint64_t stack)
{
    struct stack_record record;
    if (!copy_stack(namer, stack, &record))
        return NULL;

    LOCK(&namer->files_mutex);
    struct backtrace *backtrace =
        g_atomic_rc_box_alloc(sizeof(*backtrace) + record.depth * sizeof(void *));
    backtrace->cut = record.cut;
    backtrace->depth = record.depth;
    for (unsigned i = 0; i < record.depth; i++)
        backtrace->frames[i] = name_frame(namer, record.frames[i]);
    return backtrace;
}
