// Reads a target's memory through a cache, and leaves it as it was: no page is faulted in, and none
// that is shared since a fork is copied.
#pragma once

#include "census/pages.h"

#include <string.h>

#define CACHED_PAGES 1024

typedef struct memory {
    Pages *pages;
    int pid, fd;
    uint64_t torn; // structures that made no sense when they were read
    uint64_t next_in_order;
    const struct mapping *file_mapping;
    int file;
    uint64_t tags[CACHED_PAGES]; // page numbers, plus one
    uint8_t *cache;
} Memory;

Memory *memory_open(int pid, GError **error);
void memory_free(Memory *memory);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Memory, memory_free)

bool memory_read_slowly(Memory *memory, uint64_t address, void *buffer, size_t size);
// Fetches a range that is about to be read in no order, in as few calls as it can.
void memory_expect(Memory *memory, uint64_t address, size_t size);
// The next read of this range is from the target again.
void memory_forget(Memory *memory, uint64_t address, size_t size);
// So is that of any range, even one mapped since the start. Pointers to mappings do not outlast it.
void memory_refresh(Memory *memory);

// Untouched memory reads as the zeros that it is. So does what cannot be read, but that fails.
static inline bool memory_read(Memory *memory, uint64_t address, void *buffer, size_t size)
{
    uint64_t page = address / PAGE_BYTES, offset = address % PAGE_BYTES;

    if (memory->tags[page % CACHED_PAGES] != page + 1 || offset + size > PAGE_BYTES)
        return memory_read_slowly(memory, address, buffer, size);
    memcpy(buffer, memory->cache + page % CACHED_PAGES * PAGE_BYTES + offset, size);
    return true;
}

static inline uint64_t memory_word(Memory *memory, uint64_t address)
{
    uint64_t word;
    memory_read(memory, address, &word, sizeof(word));
    return word;
}

static inline uint64_t word_in(const void *copy, ptrdiff_t offset)
{
    uint64_t word;
    memcpy(&word, (const char *)copy + offset, sizeof(word));
    return word;
}

static inline uint32_t half_in(const void *copy, ptrdiff_t offset)
{
    uint32_t half;
    memcpy(&half, (const char *)copy + offset, sizeof(half));
    return half;
}

static inline bool may_be_pointer(uint64_t word)
{
    return word % 8 == 0 && word >= 16 * PAGE_BYTES && word < ADDRESS_LIMIT;
}
