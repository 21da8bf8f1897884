// Memory for many small messages that all go at once.
#pragma once

#include <glib.h>

typedef struct arena {
    GSList *blocks;
    char *next, *end;
    size_t bytes; // taken so far
} Arena;

// Zeroed.
void *arena_take(Arena *arena, size_t size);
// The same, or null if memory has run out.
void *arena_try(Arena *arena, size_t size);
// It can be used again afterwards.
void arena_clear(Arena *arena);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Arena, arena_clear)
