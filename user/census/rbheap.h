// A Ruby heap that is being read: what the rb*.c files share.
#pragma once

#include "census/reader.h"
#include "runtime/ruby_heap.h"

typedef struct rbheap {
    Memory *memory;
    Pages *pages;
    Glibc *glibc;      // or null
    GHashTable *names; // the census's
    struct ruby_heap_layout at;
    uint64_t shapes;   // the list of them, from 3.2
    uint64_t name_key; // to 3.2, the ID of the variable that holds a class's name
    int64_t transient; // resident bytes of the transient heap that no object has been charged
} Rbheap;

// rbattach.c: false if the file holds no interpreter, or with a notice if it cannot be read.
bool rbheap_open(Rbheap *heap, const struct census_reading *reading, const LoadedCode *file,
                 const LoadedCode *program);

static inline enum ruby_type rbflags_type(uint64_t flags)
{
    return flags % RUBY_TYPE_COUNT;
}

static inline uint64_t rbflags_field(uint64_t flags, uint32_t mask)
{
    return (flags & mask) >> __builtin_ctz(mask);
}

static inline uint64_t rbflags_shape(uint64_t flags)
{
    return (flags >> RUBY_SHAPE_SHIFT) % RUBY_MOST_SHAPES;
}

static inline uint16_t rbheap_short(Rbheap *heap, uint64_t address)
{
    uint16_t value;
    memory_read(heap->memory, address, &value, sizeof(value));
    return value;
}

static inline uint64_t rbheap_shape_field(const Rbheap *heap, uint64_t shape, uint32_t offset)
{
    return heap->shapes + shape * heap->at.shape_bytes + offset;
}

// The length of a string that is in its slot, from a copy of that.
static inline uint64_t rbstring_embedded_length(const Rbheap *heap, const uint8_t *slot)
{
    return heap->at.string_length_mask
               ? rbflags_field(word_in(slot, RUBY_FLAGS_AT), heap->at.string_length_mask)
               : word_in(slot, heap->at.string_length);
}

// rbnames.c
// Where the interpreter needs it, learns the key from the class Object.
void rbclass_learn_name_key(Rbheap *heap, uint64_t object_class);
// What Object#class gives for an object with this class field; 0 if that is no class.
uint64_t rbclass_real(Rbheap *heap, uint64_t class);
// The next real class up, or 0.
uint64_t rbclass_superclass(Rbheap *heap, uint64_t class);
// Of a real class. One with no name is called after its nearest ancestor with one. Interned.
const char *rbclass_name(Rbheap *heap, uint64_t class);
