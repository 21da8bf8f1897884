// Loads a profile, ours or another tool's, within a bound on memory.
#include "pprof/pprof.h"

#include "pprof/foreign.h"
#include "pprof/gzip.h"

// Real profiles take about ten times their size as messages.
#define MOST_EXPANSION 64
#define MOST_UNPACKED (5ULL << 30)

struct allowance {
    Arena *arena;
    size_t most;
    bool is_spent;
};

static void *allocate(void *data, size_t size)
{
    struct allowance *allowance = data;

    allowance->is_spent |= allowance->arena->bytes + size > allowance->most;
    void *block = allowance->is_spent ? nullptr : arena_try(allowance->arena, size);

    allowance->is_spent = !block;
    return block;
}

static void keep(void *, void *)
{
}

static Pb__Profile *unpack(const char *path, Arena *arena, GError **error)
{
    g_autoptr(GByteArray) bytes = gzip_read(path, error);
    if (!bytes)
        return nullptr;
    struct allowance allowance = {
        arena, .most = MIN((size_t)bytes->len * MOST_EXPANSION + (1 << 20), MOST_UNPACKED)};
    Pb__Profile *message = pb__profile__unpack(&(ProtobufCAllocator){allocate, keep, &allowance},
                                               bytes->len, bytes->data);

    if (message && message->n_sample_type && message->n_string_table && !**message->string_table)
        return message;
    if (allowance.is_spent)
        (void)fail(error,
                   "it would take more memory than there is, or than any real profile of its size");
    else
        (void)fail(error, PPROF_IS_FOREIGN);
    return nullptr;
}

static bool read_stack(const Pb__Sample *sample, const CodeReader *code, Profile *profile)
{
    const Pb__Row *message = sample->row;
    if (message->process >= profile->processes->len)
        return false;

    struct process *process = profile->processes->pdata[message->process];
    enum loss cut = *message->cut ? record_loss(message->cut, profile) : LOSS_NONE;
    uint64_t key;
    // It is cut short even if we do not know the reason.
    struct backtrace *backtrace =
        code_backtrace(code, sample, *message->cut && !cut ? LOSS_STACK_UNREADABLE : cut, &key);
    struct row *row = record_read_row(message, key, process->stacks, profile);

    if (row->backtrace) {
        g_atomic_rc_box_release(backtrace);
    } else {
        row->backtrace = backtrace;
        row->charged = message->charged < backtrace->depth ? message->charged : 0;
    }
    return true;
}

static bool read_file(const char *path, Loaded *loaded, GError **error)
{
    g_auto(Arena) arena = {};
    const Pb__Profile *message = unpack(path, &arena, error);

    if (!message)
        return false;
    if (message->record && message->record->version != RECORD_VERSION)
        return fail(error, "it is of format %u, and this release reads format %d; use a newer one",
                    message->record->version, RECORD_VERSION);
    if (message->record &&
        message->record->n_processes + message->record->n_censuses > PPROF_MOST_PROCESSES)
        return fail(error, PPROF_IS_CROWDED);
    if (message->record)
        record_read(message->record, loaded);

    g_autoptr(CodeReader) code = code_reader_new(message, loaded, error);
    if (!code)
        return false;
    for (size_t i = 0; i < message->n_sample; i++)
        if (message->sample[i]->row && !read_stack(message->sample[i], code, loaded->profile))
            return fail(error, PPROF_IS_DAMAGED);
    if (!message->record)
        return foreign_read(message, code, path, loaded, error);
    loaded->prefers_live = !g_strcmp0(code_text(code, message->default_sample_type), "inuse_space");
    return true;
}

Loaded *pprof_load(const char *path, GError **error)
{
    g_autoptr(Loaded) loaded = g_new(Loaded, 1);

    *loaded = (Loaded){.command = "stacks",
                       .profile = profile_new((struct measures){}),
                       .frames = g_ptr_array_new_with_free_func(g_free)};
    if (read_file(path, loaded, error))
        return g_steal_pointer(&loaded);
    g_prefix_error(error, "cannot read %s: ", g_str_equal(path, "-") ? "standard input" : path);
    return nullptr;
}

void loaded_free(Loaded *loaded)
{
    if (!loaded)
        return;
    profile_free(loaded->profile);
    g_clear_pointer(&loaded->censuses, g_ptr_array_unref);
    g_ptr_array_unref(loaded->frames);
    g_free(loaded);
}
