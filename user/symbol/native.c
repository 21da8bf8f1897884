#include "symbol/native.h"

#include "base/clock.h"
#include "base/memo.h"
#include "base/scope.h"
#include "base/text.h"
#include "symbol/frames.h"
#include "symbol/jit.h"
#include "symbol/module.h"

#define IDLE_LIFE (60 * SECOND)   // of what has been read from a file
#define MOST_LOADED (1024L << 20) // of DWARF and symbols, beside those of the file in hand
#define MOST_EXPECTED (1 << 20)   // frames of one file

struct file {
    const char *path, *build_id;
    GHashTable *expected; // a set of offsets; under `files_mutex`

    Module *module;    // null once it is retired
    GHashTable *named; // by offset, arrays of frames that end with the one that is not inlined
    GList in_loaded;   // its data is null while it is not in that queue
    int64_t last_read;
    bool is_obsolete;
};

struct chore {
    uint32_t file, process; // one of them
};

struct native_names {
    Jit *jit;
    GThreadPool *chores;

    GMutex files_mutex; // is never held for long. To remove a file, hold both.
    GHashTable *files;

    GMutex naming_mutex;
    Debuginfod *debuginfod;
    Frames *frames, *jit_frames; // apart, since there is no end to generated code
    GQueue loaded;               // files, the least recently read first
    size_t loaded_bytes;
    struct memo recent;    // by frame, what its file has in `named`
    const char *cut_short; // the path of a file whose DWARF was too large, or null
};

static void free_file(void *data)
{
    struct file *file = data;
    text_release(file->path);
    text_release(file->build_id);
    module_free(file->module);
    g_hash_table_unref(file->expected);
    g_hash_table_unref(file->named);
    g_free(file);
}

static struct file *find_file(NativeNames *names, uint32_t id)
{
    LOCK(&names->files_mutex);
    return g_hash_table_lookup(names->files, GUINT_TO_POINTER(id));
}

static void remove_file(NativeNames *names, uint32_t id)
{
    LOCK(&names->files_mutex);
    g_hash_table_remove(names->files, GUINT_TO_POINTER(id));
}

static void leave_loaded(NativeNames *names, struct file *file)
{
    if (!g_steal_pointer(&file->in_loaded.data))
        return;
    g_queue_unlink(&names->loaded, &file->in_loaded);
    names->loaded_bytes -= module_bytes(file->module);
}

static void unload_idle(NativeNames *names)
{
    for (struct file *file; (file = g_queue_peek_head(&names->loaded));) {
        if (names->loaded_bytes <= MOST_LOADED && clock_now() - file->last_read < IDLE_LIFE)
            break;
        leave_loaded(names, file);
        module_unload(file->module);
    }
}

static unsigned find_frames(NativeNames *names, struct file *file, uint32_t offset,
                            struct origin found[MAX_INLINED + 1])
{
    leave_loaded(names, file);
    unload_idle(names);
    unsigned count = module_find(file->module, offset, found);
    file->last_read = clock_now();
    file->in_loaded.data = file;
    g_queue_push_tail_link(&names->loaded, &file->in_loaded);
    names->loaded_bytes += module_bytes(file->module);
    if (module_is_cut_short(file->module))
        text_replace(&names->cut_short, file->path);
    return count;
}

// Null if it is too late, or there is no room for more.
static const struct frame **name_offset(NativeNames *names, struct file *file, uint32_t offset)
{
    const struct frame **kept = g_hash_table_lookup(file->named, GUINT_TO_POINTER(offset));
    if (kept || !file->module || frames_overflow(names->frames))
        return kept;

    struct origin found[MAX_INLINED + 1];
    unsigned count = find_frames(names, file, offset, found);
    kept = g_new(const struct frame *, count);
    for (unsigned i = 0; i < count; i++) {
        struct frame frame = {.function = found[i].function,
                              .file = found[i].file,
                              .line = found[i].line,
                              .module = file->path,
                              .build_id = file->build_id,
                              .offset = offset,
                              .displacement = found[count - 1].displacement,
                              .inlined = i < count - 1};
        kept[i] = frames_keep(names->frames, frame);
    }
    g_hash_table_insert(file->named, GUINT_TO_POINTER(offset), kept);
    return kept;
}

static GHashTable *take_expected(NativeNames *names, struct file *file)
{
    LOCK(&names->files_mutex);
    GHashTable *expected = file->expected;
    if (!g_hash_table_size(expected))
        return nullptr;
    file->expected = g_hash_table_new(nullptr, nullptr);
    return expected;
}

// All in one go, so that files too large to be loaded together need not take turns frame by frame.
static void name_expected(NativeNames *names, struct file *file)
{
    g_autoptr(GHashTable) expected = take_expected(names, file);
    if (!expected)
        return;
    GHashTableIter each = table_start(expected);
    for (void *offset; g_hash_table_iter_next(&each, &offset, nullptr);)
        name_offset(names, file, GPOINTER_TO_UINT(offset));
}

static void retire(NativeNames *names, uint32_t id)
{
    struct file *file = find_file(names, id);

    name_expected(names, file);
    leave_loaded(names, file);
    g_clear_pointer(&file->module, module_free);
    if (!g_hash_table_size(file->named))
        remove_file(names, id);
}

// On a thread of its own, since whoever follows processes cannot wait for this.
static void do_chore(void *data, void *context)
{
    g_autofree struct chore *chore = data;
    NativeNames *names = context;
    LOCK(&names->naming_mutex);

    if (chore->file)
        retire(names, chore->file);
    else
        jit_read_last(names->jit, chore->process);
}

static void add_chore(NativeNames *names, struct chore chore)
{
    g_thread_pool_push(names->chores, g_memdup2(&chore, sizeof(chore)), nullptr);
}

NativeNames *native_names_new(Debuginfod *debuginfod)
{
    NativeNames *names = g_new0(NativeNames, 1);
    names->jit = jit_new();
    names->chores = g_thread_pool_new_full(do_chore, names, g_free, 1, false, nullptr);
    names->files = g_hash_table_new_full(nullptr, nullptr, nullptr, free_file);
    names->debuginfod = debuginfod;
    names->frames = frames_new(MOST_FRAME_BYTES);
    names->jit_frames = frames_new(MOST_FRAME_BYTES);
    return names;
}

void native_names_free(NativeNames *names)
{
    if (!names)
        return;
    g_thread_pool_free(names->chores, true, true);
    jit_free(names->jit);
    g_hash_table_unref(names->files);
    debuginfod_close(names->debuginfod);
    text_release(names->cut_short);
    frames_free(names->frames);
    frames_free(names->jit_frames);
    g_free(names);
}

void native_add_file(NativeNames *names, uint32_t id, int fd, const char *path, int pid)
{
    struct file file = {.path = text_hold(path),
                        .expected = g_hash_table_new(nullptr, nullptr),
                        .module = module_open(fd, path, pid, names->debuginfod),
                        .named = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free)};
    file.build_id = text_hold(module_build_id(file.module));
    LOCK(&names->files_mutex);
    g_hash_table_insert(names->files, GUINT_TO_POINTER(id), g_memdup2(&file, sizeof(file)));
}

void native_expect(NativeNames *names, const struct stack_record *stack)
{
    LOCK(&names->files_mutex);
    for (unsigned i = 0; i < stack->depth; i++) {
        // Frames of other kinds have high bits that no file's id has.
        uint64_t frame = stack->frames[i];
        struct file *file = g_hash_table_lookup(names->files, GUINT_TO_POINTER(FRAME_FILE(frame)));
        if (file && g_hash_table_size(file->expected) < MOST_EXPECTED)
            g_hash_table_add(file->expected, GUINT_TO_POINTER(FRAME_OFFSET(frame)));
    }
}

void native_retire_file(NativeNames *names, uint32_t id)
{
    add_chore(names, (struct chore){.file = id});
}

void native_see_process(NativeNames *names, const struct process_identity *identity,
                        uint32_t parent, bool wants_stacks)
{
    jit_see_process(names->jit, identity, parent, wants_stacks);
}

void native_end_process(NativeNames *names, uint32_t process, bool keep_names)
{
    if (jit_end_process(names->jit, process, keep_names))
        add_chore(names, (struct chore){.process = process});
}

static const struct frame *name_generated(NativeNames *names, uint32_t process, uint64_t address)
{
    struct frame frame = {.module = text_name("[jit]"), .offset = address};

    if (frames_overflow(names->jit_frames))
        return frames_overflow(names->jit_frames);
    frame.function = jit_find(names->jit, process, address, &frame.displacement);
    return frames_keep(names->jit_frames, frame);
}

static const struct frame *name_unknown(NativeNames *names, uint32_t offset)
{
    if (frames_overflow(names->frames))
        return frames_overflow(names->frames);
    return frames_keep(names->frames,
                       (struct frame){.module = text_name("[unknown]"), .offset = offset});
}

void native_name(NativeNames *names, uint32_t process, uint64_t frame, GPtrArray *frames)
{
    LOCK(&names->naming_mutex);
    if (FRAME_IS_JIT(frame)) {
        g_ptr_array_add(frames, (void *)name_generated(names, process, FRAME_ADDRESS(frame)));
        return;
    }
    void **recent = memo_place(&names->recent, frame);
    struct file *file = *recent ? nullptr : find_file(names, FRAME_FILE(frame));
    if (file) {
        name_expected(names, file);
        *recent = (void *)name_offset(names, file, FRAME_OFFSET(frame));
    }
    const struct frame **named = *recent;
    if (!named) {
        g_ptr_array_add(frames, (void *)name_unknown(names, FRAME_OFFSET(frame)));
        return;
    }
    do
        g_ptr_array_add(frames, (void *)*named);
    while ((*named++)->inlined);
}

// A period later, since a file may have come and gone while this one's stacks were being named.
static void drop_retired(NativeNames *names)
{
    LOCK(&names->files_mutex);
    names->recent = (struct memo){};
    table_each(struct file, file, names->files) {
        if (file->is_obsolete)
            g_hash_table_iter_remove(&file_at);
        else
            file->is_obsolete = !file->module;
    }
}

static void add_notices(const NativeNames *names, GArray *notices)
{
    int failure = debuginfod_failure(names->debuginfod);

    if (failure) {
        notices_printf(
            notices, "debuginfod_failed",
            "a debuginfod request failed (%s) and no more were made, so names may be missing; "
            "check DEBUGINFOD_URLS, or raise DEBUGINFOD_TIMEOUT and DEBUGINFOD_MAXTIME",
            g_strerror(failure));
    }
    if (names->cut_short) {
        notices_printf(
            notices, "names_missing",
            "the debug information of %s is too large, so lines and inlined frames are missing",
            names->cut_short);
    }
    if (frames_overflow(names->frames) || frames_overflow(names->jit_frames) ||
        jit_is_cut_short(names->jit))
        frames_note_overflow(notices);
}

void native_end_period(NativeNames *names, GArray *notices)
{
    LOCK(&names->naming_mutex);
    drop_retired(names);
    unload_idle(names);
    jit_end_period(names->jit);
    add_notices(names, notices);
}
