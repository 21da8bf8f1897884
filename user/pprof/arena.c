#include "pprof/arena.h"

#define BLOCK_BYTES ((size_t)64 << 10)
#define ALIGNMENT 8

void *arena_try(Arena *arena, size_t size)
{
    size = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (!arena->next || size > (size_t)(arena->end - arena->next)) {
        arena->next = g_try_malloc0(MAX(size, BLOCK_BYTES));
        if (!arena->next)
            return nullptr;
        arena->end = arena->next + MAX(size, BLOCK_BYTES);
        arena->blocks = g_slist_prepend(arena->blocks, arena->next);
    }
    arena->bytes += size;
    arena->next += size;
    return arena->next - size;
}

void *arena_take(Arena *arena, size_t size)
{
    void *block = arena_try(arena, size);
    if (!block)
        g_error("out of memory");
    return block;
}

void arena_clear(Arena *arena)
{
    g_slist_free_full(arena->blocks, g_free);
    *arena = (Arena){};
}
