// Finds the interpreter in a process, and checks that its structures are the expected ones.
#include "census/pyheap.h"

#include "base/scope.h"
#include "base/text.h"
#include "proc/process.h"

#define MAX_CANDIDATES 16

static const struct {
    const char *symbol;
    enum kind kind;
} builtin_symbols[] = {
    {"PyUnicode_Type", KIND_STR},
    {"PyBytes_Type", KIND_BYTES},
    {"PyLong_Type", KIND_INT},
    {"PyFloat_Type", KIND_FLOAT},
    {"PyTuple_Type", KIND_TUPLE},
    {"PyList_Type", KIND_LIST},
    {"PyDict_Type", KIND_DICT},
    {"PyFrozenDict_Type", KIND_DICT},
    {"PySet_Type", KIND_SET},
    {"PyFrozenSet_Type", KIND_SET},
    {"PyByteArray_Type", KIND_BYTEARRAY},
    {"_PyWeakref_RefType", KIND_WEAKREF},
    {"_PyWeakref_ProxyType", KIND_WEAKREF},
    {"_PyWeakref_CallableProxyType", KIND_WEAKREF},
    {"PyGen_Type", KIND_GENERATOR},
    {"PyCoro_Type", KIND_GENERATOR},
    {"PyAsyncGen_Type", KIND_GENERATOR},
    {"PyFrame_Type", KIND_FRAME},
    {"PyModule_Type", KIND_MODULE},
    {"PyType_Type", KIND_TYPE},
};

static uint64_t locate(Image *image, uint64_t bias, const char *name)
{
    const struct symbol *symbol = image_find(image, name);
    return symbol ? symbol->address + bias : 0;
}

static bool find_bias(const Image *image, const struct mapping *code, uint64_t *bias)
{
    array_each(struct range, range, image_code_ranges(image)) {
        uint64_t offset;
        if (image_offset_of(image, range->start, &offset) &&
            offset - code->offset < code->end - code->start) {
            *bias = code->start + (offset - code->offset) - range->start;
            return true;
        }
    }
    return false;
}

// Returns why it cannot be done, or NULL.
static const char *learn_layouts(Pyheap *heap, Image *image, struct python_version version)
{
    for (int published = 1; published >= 0; published--) {
        if (!python_layout_of(image, version, published, &heap->frames))
            return "heapsnoop does not know this version of Python";
        if (python_layout_fits(image, &heap->frames) &&
            python_heap_layout_of(image, version, &heap->frames, &heap->at))
            return NULL;
    }
    return "this Python's structures are not those of its version (a debug or patched build?)";
}

static void learn_addresses(Pyheap *heap, Image *image, uint64_t bias)
{
    heap->runtime = locate(image, bias, "_PyRuntime");
    heap->object_type = locate(image, bias, "PyBaseObject_Type");
    heap->type_type = locate(image, bias, "PyType_Type");
    heap->str_type = locate(image, bias, "PyUnicode_Type");
    heap->code_type = locate(image, bias, "PyCode_Type");
    for (size_t i = 0; i < G_N_ELEMENTS(builtin_symbols); i++) {
        struct builtin builtin = {locate(image, bias, builtin_symbols[i].symbol),
                                  builtin_symbols[i].kind};
        if (builtin.kind != (heap->at.generator_frame == ABSENT ? KIND_GENERATOR : KIND_FRAME))
            g_array_append_val(heap->builtins, builtin);
    }
}

static Pyheap *pyheap_new(Memory *memory, Glibc *glibc)
{
    Pyheap *heap = g_new0(Pyheap, 1);

    heap->memory = memory;
    heap->pages = memory->pages;
    heap->glibc = glibc;
    heap->builtins = g_array_new(false, false, sizeof(struct builtin));
    heap->types = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    heap->modules = g_array_new(false, false, sizeof(uint64_t));
    heap->classes = g_array_new(false, false, sizeof(uint64_t));
    heap->frame_objects = g_array_new(false, false, sizeof(uint64_t));
    return heap;
}

void pyheap_free(Pyheap *heap)
{
    if (!heap)
        return;
    pymalloc_free(heap->pymalloc);
    g_array_unref(heap->builtins);
    g_hash_table_unref(heap->types);
    g_array_unref(heap->modules);
    g_array_unref(heap->classes);
    g_array_unref(heap->frame_objects);
    g_free(heap);
}

// A program that links libpython may hold copies of some of its types, which then are the real
// ones.
static void prefer_copies(Pyheap *heap, Image *library, uint64_t library_bias, Image *program,
                          uint64_t program_bias)
{
    uint64_t *const named[] = {&heap->runtime, &heap->object_type, &heap->type_type,
                               &heap->str_type, &heap->code_type};

    array_each(struct symbol, copy, image_symbols(program)) {
        uint64_t original = copy->defined && copy->exported && !copy->is_function
                                ? locate(library, library_bias, copy->name)
                                : 0;
        for (size_t i = 0; original && i < G_N_ELEMENTS(named); i++)
            *named[i] = *named[i] == original ? copy->address + program_bias : *named[i];
        array_each(struct builtin, builtin, heap->builtins)
            if (original && builtin->address == original)
                builtin->address = copy->address + program_bias;
    }
}

typedef struct loaded {
    int fd;
    char *path;
    Image *image;
    uint64_t bias;
} Loaded;

static void unload(Loaded *file)
{
    g_clear_pointer(&file->image, image_free);
    g_clear_pointer(&file->path, g_free);
    close_fd(&file->fd);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Loaded, unload)

static bool load(int pid, const struct mapping *code, Loaded *file)
{
    file->fd = proc_open_mapped(pid, code->start, code->end, &file->path);
    file->image = file->fd < 0 ? NULL : image_open(file->fd, NULL);
    return file->image && find_bias(file->image, code, &file->bias);
}

static void refuse(Census *census, const char *code, const char *path, const char *reason,
                   const char *cure)
{
    g_autofree char *message =
        g_strdup_printf("%s: %s, so its objects are not counted; %s", path, reason, cure);
    notices_add(census->notices, code, message);
}

static Pyheap *try_file(Memory *memory, Glibc *glibc, const Loaded *file, const Loaded *program,
                        Census *census)
{
    g_autoptr(Pyheap) heap = pyheap_new(memory, glibc);
    struct python_version version;

    if (!python_version_of(file->image, &version))
        return NULL;
    census->about.runtime = python_version_name(version);
    const char *problem = learn_layouts(heap, file->image, version);
    if (problem) {
        refuse(census, "python_objects", file->path, problem, "they are read from 3.9 to 3.15");
        return NULL;
    }
    learn_addresses(heap, file->image, file->bias);
    if (file != program && program->image)
        prefer_copies(heap, file->image, file->bias, program->image, program->bias);
    heap->is_free_threaded = version.is_free_threaded;
    if (heap->at.pool_bits != ABSENT)
        heap->pymalloc = pymalloc_new(memory, heap->at.pool_bits, heap->at.arena_bits);
    if (pytype_at(heap, heap->str_type))
        return g_steal_pointer(&heap);
    refuse(census, "python_objects", file->path,
           "the interpreter has not started, or is swapped out", "try again once it runs");
    return NULL;
}

// The program comes first, since its interpreter overrides a library's. Then come the libraries
// that have the name, and last those whose writable data is large enough to be an interpreter's.
static int rank_of(const struct mapping *code, const struct mapping *past, const char *program)
{
    if (!code->is_code || !code->inode)
        return -1;
    if (g_str_has_suffix(program, code->name))
        return 0;
    if (strstr(code->name, "/libpython"))
        return 1;
    for (const struct mapping *data = code; data < past && data->inode == code->inode; data++)
        if (data->is_writable && data->anonymous >= 32 * PAGE_BYTES)
            return 2;
    return -1;
}

Pyheap *pyheap_open(Memory *memory, Glibc *glibc, Census *census)
{
    const GArray *mappings = memory->pages->mappings;
    const struct mapping *past = (struct mapping *)mappings->data + mappings->len;
    g_autofree char *link = g_strdup_printf("/proc/%d/exe", memory->pid);
    g_autofree char *path = g_file_read_link(link, NULL);
    g_auto(Loaded) program = {.fd = -1};
    unsigned tried = 0;

    for (int rank = 0; rank <= 2 && !census->about.runtime; rank++)
        array_each(struct mapping, code, mappings) {
            g_auto(Loaded) library = {.fd = -1};
            Loaded *file = rank ? &library : &program;
            if (rank_of(code, past, path ? path : "") != rank || file->fd >= 0 ||
                tried++ >= MAX_CANDIDATES)
                continue;
            Pyheap *heap = load(memory->pid, code, file)
                               ? try_file(memory, glibc, file, &program, census)
                               : NULL;
            if (heap)
                return heap;
            if (file->fd < 0 && rank < 2)
                refuse(census, "unreadable_file", code->name, "it cannot be opened",
                       "run heapsnoop as root");
        }
    return NULL;
}
