// Checks that an interpreter's structures are the expected ones, and finds its types.
#include "census/pyheap.h"

static const struct {
    const char *symbol;
    enum py_kind kind;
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

// Returns why it cannot be done, or null.
static const char *learn_layouts(Pyheap *heap, Image *image, struct python_version version)
{
    for (int published = 1; published >= 0; published--) {
        if (!python_layout_of(image, version, published, &heap->core))
            return "heapsnoop does not know this version of Python";
        if (python_layout_fits(image, &heap->core) &&
            python_heap_layout_of(image, version, &heap->core, &heap->at))
            return nullptr;
    }
    return "this Python's structures are not those of its version (a debug or patched build?)";
}

static void learn_addresses(Pyheap *heap, const LoadedCode *file, const LoadedCode *program)
{
    heap->runtime = loaded_symbol(file, program, "_PyRuntime");
    heap->object_type = loaded_symbol(file, program, "PyBaseObject_Type");
    heap->type_type = loaded_symbol(file, program, "PyType_Type");
    heap->str_type = loaded_symbol(file, program, "PyUnicode_Type");
    heap->code_type = loaded_symbol(file, program, "PyCode_Type");
    for (size_t i = 0; i < G_N_ELEMENTS(builtin_symbols); i++) {
        struct builtin builtin = {loaded_symbol(file, program, builtin_symbols[i].symbol),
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
    heap->types = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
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

Pyheap *pyheap_open(const struct census_reading *reading, const LoadedCode *file,
                    const LoadedCode *program)
{
    g_autoptr(Pyheap) heap = pyheap_new(reading->memory, reading->glibc);
    Census *census = reading->census;
    struct python_version version;

    if (!python_version_of(file->image, &version))
        return nullptr;
    census->about.runtime = python_version_name(version);
    const char *problem = learn_layouts(heap, file->image, version);
    if (problem) {
        reader_refuse(census, "python_objects", file->path, problem,
                      "they are read from 3.9 to 3.15");
        return nullptr;
    }
    heap->names = census->names;
    learn_addresses(heap, file, program);
    heap->is_free_threaded = version.is_free_threaded;
    if (heap->at.pool_bits != ABSENT)
        heap->pymalloc = pymalloc_new(heap->memory, heap->at.pool_bits, heap->at.arena_bits);
    if (pytype_at(heap, heap->str_type))
        return g_steal_pointer(&heap);
    reader_refuse(census, "python_objects", file->path,
                  "the interpreter has not started, or is swapped out", "try again once it runs");
    return nullptr;
}
