#include "symbol/namer.h"

#include "base/scope.h"
#include "include/sampler.h"
#include "symbol/codes.h"
#include "symbol/frames.h"

#include <string.h>

struct namer {
    NativeNames *native;
    Codes *codes;
    bool keeps_interpreter;

    GMutex stacks_mutex;
    GHashTable *stacks, *old_stacks; // sets of struct stack_record, by id
};

static GHashTable *new_set(void)
{
    return g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, nullptr);
}

Namer *namer_new(NativeNames *native, bool keeps_interpreter)
{
    Namer *namer = g_new0(Namer, 1);
    namer->native = native;
    namer->keeps_interpreter = keeps_interpreter;
    namer->codes = codes_new(MOST_FRAME_BYTES);
    namer->stacks = new_set();
    namer->old_stacks = new_set();
    return namer;
}

void namer_free(Namer *namer)
{
    if (!namer)
        return;
    codes_free(namer->codes);
    g_hash_table_unref(namer->stacks);
    g_hash_table_unref(namer->old_stacks);
    g_free(namer);
}

void namer_add_stack(Namer *namer, const struct stack_record *record)
{
    native_expect(namer->native, record);
    LOCK(&namer->stacks_mutex);
    if (!g_hash_table_contains(namer->stacks, record))
        g_hash_table_add(namer->stacks, g_memdup2(record, offsetof(struct stack_record, frames) +
                                                              record->depth * sizeof(uint64_t)));
}

void namer_add_code(Namer *namer, const struct code_piece *piece, size_t size)
{
    codes_add_piece(namer->codes, piece, size);
}

size_t namer_stack_count(Namer *namer)
{
    LOCK(&namer->stacks_mutex);
    return g_hash_table_size(namer->stacks) + codes_count(namer->codes);
}

void namer_age_stacks(Namer *namer)
{
    LOCK(&namer->stacks_mutex);
    g_hash_table_unref(namer->old_stacks);
    namer->old_stacks = namer->stacks;
    namer->stacks = new_set();
    codes_age(namer->codes);
}

void namer_add_notices(Namer *namer, GArray *notices)
{
    if (codes_overflow(namer->codes))
        frames_note_overflow(notices);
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

static bool is_named_as_pythons(const struct frame *frame)
{
    return g_str_has_prefix(frame->function + (frame->function[0] == '_'), "Py");
}

// BPF folds a file that holds nothing but the interpreter. In a program that has it linked in, only
// names tell its functions from the program's own.
static void fold_embedded_interpreter(GPtrArray *frames)
{
    const char *module = nullptr;
    bool has_python = false;

    pointers_each(struct frame, frame, frames) {
        has_python |= frame->kind == FRAME_PYTHON;
        if (has_python && g_str_equal(frame->function, "_PyEval_EvalFrameDefault")) {
            module = frame->module;
            break;
        }
    }
    for (unsigned i = module ? frames->len : 0, folds = false; i--;) {
        const struct frame *frame = frames->pdata[i];
        folds = frame->inlined ? folds : frame->module == module && is_named_as_pythons(frame);
        if (folds)
            g_ptr_array_remove_index(frames, i);
    }
}

// The hooks of another run, or of one that has ended, stand between an allocator and its caller.
static void drop_hooks(GPtrArray *frames)
{
    while (frames->len &&
           strstr(((struct frame *)frames->pdata[0])->module ?: "", SAMPLER_CODE_NAME))
        g_ptr_array_remove_index(frames, 0);
}

struct backtrace *namer_backtrace(Namer *namer, uint32_t process, uint64_t stack)
{
    struct stack_record record;
    if (!copy_stack(namer, stack, &record))
        return nullptr;

    g_autoptr(GPtrArray) frames = g_ptr_array_sized_new(record.depth + 1);
    for (unsigned i = 0; i < record.depth; i++) {
        if (FRAME_IS_CODE(record.frames[i]))
            g_ptr_array_add(frames, (void *)codes_name(namer->codes, record.frames[i]));
        else
            native_name(namer->native, process, record.frames[i], frames);
    }
    drop_hooks(frames);
    codes_place_builtins(namer->codes, frames);
    if (!namer->keeps_interpreter)
        fold_embedded_interpreter(frames);
    struct backtrace *backtrace =
        g_atomic_rc_box_alloc(sizeof(*backtrace) + frames->len * sizeof(void *));
    backtrace->cut = record.cut;
    backtrace->depth = frames->len;
    memcpy(backtrace->frames, frames->pdata, frames->len * sizeof(void *));
    return backtrace;
}
