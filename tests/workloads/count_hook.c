// An independent count for Python: hooks on its three domains, loaded with ctypes.
#include <stddef.h>

struct allocator {
    void *context;
    void *(*malloc)(void *context, size_t size);
    void *(*calloc)(void *context, size_t count, size_t size);
    void *(*realloc)(void *context, void *block, size_t size);
    void (*free)(void *context, void *block);
};

void PyMem_GetAllocator(int domain, struct allocator *allocator);
void PyMem_SetAllocator(int domain, struct allocator *allocator);

size_t hook_calls, hook_bytes;

// The object allocator passes large requests on to the raw one.
static thread_local __attribute__((tls_model("initial-exec"))) int depth;

static struct allocator *enter(void *context, size_t size)
{
    if (!depth++) {
        hook_calls++;
        hook_bytes += size;
    }
    return context;
}

static void *leave(void *block)
{
    depth--;
    return block;
}

static void *hook_malloc(void *context, size_t size)
{
    struct allocator *inner = enter(context, size);
    return leave(inner->malloc(inner->context, size));
}

static void *hook_calloc(void *context, size_t count, size_t size)
{
    struct allocator *inner = enter(context, count * size);
    return leave(inner->calloc(inner->context, count, size));
}

static void *hook_realloc(void *context, void *block, size_t size)
{
    struct allocator *inner = enter(context, size);
    return leave(inner->realloc(inner->context, block, size));
}

static void hook_free(void *context, void *block)
{
    struct allocator *inner = context;
    inner->free(inner->context, block);
}

void hook_install(void)
{
    static struct allocator inner[3];
    for (int domain = 0; domain <= 2; domain++) {
        PyMem_GetAllocator(domain, &inner[domain]);
        PyMem_SetAllocator(domain, &(struct allocator){&inner[domain], hook_malloc, hook_calloc,
                                                       hook_realloc, hook_free});
    }
}
