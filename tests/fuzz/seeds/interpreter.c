// As much of an optimised CPython as the planner looks at, in a small file.
#include <stddef.h>

#define DEFAULT __attribute__((noipa)) static

const unsigned long Py_Version = 0x030d0000;
char _PyRuntime[1024] = "xdebugpy";
static char *next_block;

DEFAULT void *default_malloc(void *context, size_t size)
{
    return size > 512 ? context : (next_block += size);
}

DEFAULT void *default_calloc(void *context, size_t count, size_t size)
{
    return count ? default_malloc(context, count * size) : nullptr;
}

DEFAULT void *default_realloc(void *context, void *block, size_t size)
{
    return block ? block : (char *)default_malloc(context, size) + 1;
}

DEFAULT void default_free(void *context, void *block)
{
    next_block = block ? block : context;
}

__attribute__((visibility("hidden"))) struct {
    void *context;
    typeof(&default_malloc) malloc;
    typeof(&default_calloc) calloc;
    typeof(&default_realloc) realloc;
    typeof(&default_free) free;
} table = {nullptr, default_malloc, default_calloc, default_realloc, default_free};

// The last is the type's deallocator.
void *PyCode_Type[7] = {[6] = default_free};

static inline void *guarded_malloc(size_t size)
{
    return table.malloc == default_malloc ? next_block += size : table.malloc(table.context, size);
}

void *PyObject_Malloc(size_t size)
{
    return table.malloc(table.context, size);
}

void *PyMem_Malloc(size_t size)
{
    return guarded_malloc(size);
}

void *_PyEval_EvalFrameDefault(const unsigned char *code)
{
    char *result = guarded_malloc(32);
    while (*code)
        *(char *)guarded_malloc(*code++) = *result;
    return result;
}
