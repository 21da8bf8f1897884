// A CPython heap that is being read: what the py*.c files share.
#pragma once

#include "census/pymalloc.h"
#include "census/reader.h"
#include "runtime/python.h"

#define HEAP_TYPE_FLAG (1U << 9)
#define GC_FLAG (1U << 14)
#define RECENT_TYPES 1024
#define MAX_ITEMS (1ULL << 40) // so that no size overflows

// How an object is laid out. A subclass has the kind of its base.
enum py_kind {
    KIND_OTHER,
    KIND_STR,
    KIND_BYTES,
    KIND_INT,
    KIND_FLOAT,
    KIND_TUPLE,
    KIND_LIST,
    KIND_DICT,
    KIND_SET,
    KIND_BYTEARRAY,
    KIND_ARRAY,
    KIND_NDARRAY,
    KIND_DEQUE,
    KIND_WEAKREF,
    KIND_GENERATOR, // or coroutine, from 3.11, when its frame moved into it
    KIND_FRAME,     // before then
    KIND_MODULE,
    KIND_TYPE,
};

// Of an object with its buffers, or a sum of such. The rest of `requested` is headers.
struct cost {
    uint64_t bytes, nonresident;
    uint64_t payload, spare;
    uint64_t reported; // by sys.getsizeof()
    uint64_t requested;
};

struct pytype {
    uint64_t address, flags;
    const char *name;
    enum py_kind kind;
    uint32_t basic, item; // sizes
    uint32_t before;      // how far into its block an object starts
    uint32_t fields;      // where the words start that its kind says nothing of
    int64_t dict_offset, weak_offset;
    uint64_t keys;                // that its instances share, or 0
    uint32_t key_count, key_room; // of those
    bool is_builtin;              // the very type that its kind is named for
    bool is_opaque;               // C code gave it fields, which may lead to buffers
    bool has_dict;
    bool has_own_sizeof;
    uint64_t count;
    struct cost cost;
    struct saving unused, slots, boxed;
};

struct pyobject {
    uint64_t address;
    struct pytype *type;
    const uint8_t *head; // a copy, from MAX_PREHEADER before it to OBJECT_HEAD_BYTES
    bool is_whole;       // the copy runs on to the end of its block
    struct heap_block block;
};

struct head_copy {
    uint8_t bytes[MAX_PREHEADER + OBJECT_HEAD_BYTES];
};

// The part of a cost that is not in pymalloc's pools.
struct unpooled {
    uint64_t bytes, malloc_resident, malloc_overhead;
};

struct shape {
    struct cost cost;
    struct unpooled unpooled;
    uint64_t avoidable; // of the spare capacity
    int64_t entries;    // or UNMEASURED
    uint64_t items;     // where a sequence's items, a string's characters or a buffer's data are
    uint32_t width;     // of a character
    uint32_t attributes;
    uint64_t dict; // an instance's, or 0
};

// A guess is a word that looks like a reference, but may be left over from an earlier use.
typedef void (*reference_visitor)(void *data, uint64_t address, bool is_guess);

struct builtin {
    uint64_t address;
    enum py_kind kind;
};

typedef struct pyheap {
    Memory *memory;
    Pages *pages;
    Glibc *glibc;              // or null
    Pymalloc *pymalloc;        // or null
    GHashTable *names;         // the census's
    struct python_layout core; // the offsets that BPF needs too
    struct python_heap_layout at;
    bool is_free_threaded;
    bool has_guards; // of PYTHONMALLOC=debug
    uint64_t runtime, object_type, type_type, str_type, code_type;
    GArray *builtins;
    GHashTable *types;
    struct pytype *recent_types[RECENT_TYPES];
    GArray *modules, *classes, *frame_objects; // the addresses of those that have been counted
    reference_visitor refer; // if it is set, measuring an object passes it the references
    void *refer_data;
} Pyheap;

// pyattach.c: null if the file holds no interpreter, or with a notice if it cannot be read.
Pyheap *pyheap_open(const struct census_reading *reading, const LoadedCode *file,
                    const LoadedCode *program);
void pyheap_free(Pyheap *heap);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pyheap, pyheap_free)

// pytypes.c
struct pytype *pytype_load(Pyheap *heap, uint64_t address);

// Null if it is no type.
static inline struct pytype *pytype_at(Pyheap *heap, uint64_t address)
{
    struct pytype *type = heap->recent_types[address / GRAIN % RECENT_TYPES];
    return type && type->address == address ? type : pytype_load(heap, address);
}

// pyobjects.c
// Whether a live object is in a block. If `copy` is null, `spare` is filled in its place.
bool pyobject_in(Pyheap *heap, const struct heap_block *block, const uint8_t *copy,
                 struct head_copy *spare, struct pyobject *object);
bool pyobject_at(Pyheap *heap, uint64_t address, struct head_copy *copy, struct pyobject *object);
uint64_t pyobject_split_references(const Pyheap *heap, const uint8_t *head);
void pyheap_find_block(Pyheap *heap, uint64_t address, struct heap_block *block);

// 0 for what is dead, or no object.
static inline uint64_t pyobject_references(const Pyheap *heap, const uint8_t *head)
{
    if (heap->is_free_threaded)
        return pyobject_split_references(heap, head);
    // From 3.14 bits 48 to 55 are flags. Any other high bit means a free list's link.
    return word_in(head, 0) & 0xff00ffff00000000ULL ? 0 : half_in(head, 0);
}

// The block that an allocation returned this address for. Its size is 0 if its heap is not walked.
static inline void pyheap_block_at(Pyheap *heap, uint64_t address, struct heap_block *block)
{
    unsigned use = pages_use(heap->pages, address);

    if (use >= USE_POOL && !heap->has_guards)
        *block = (struct heap_block){address, (uint64_t)(use - USE_POOL) * GRAIN, 0, HOME_POOL};
    else
        pyheap_find_block(heap, address, block);
}

static inline uint64_t pyheap_block_start(Pyheap *heap, uint64_t address)
{
    struct heap_block block;

    pyheap_block_at(heap, address, &block);
    return block.address;
}

// pyvalues.c
struct pytext {
    uint64_t data, length;
    unsigned width;
    bool is_compact, is_ascii;
};

// From a copy of the head of a str.
bool pytext_of(const Pyheap *heap, uint64_t address, const uint8_t *head, struct pytext *text);
// The start of a str, as UTF-8 that is not yet printable. Null if it is none. Free with g_free.
char *pytext_read(Pyheap *heap, uint64_t address);

struct pykeys {
    uint64_t references, slots, bytes;
    uint64_t entries, count, usable; // where they are; how many were added, and can yet be
    unsigned entry_bytes;            // each ends with its key and its value
};

bool pykeys_read(Pyheap *heap, uint64_t address, struct pykeys *keys);
uint64_t pykeys_bytes(const Pyheap *heap, uint64_t slots, unsigned entry_bytes);

// Steps through a dict whose keys are its own, as a module's or a class's are.
struct pydict_cursor {
    struct pykeys keys;
    uint64_t next, key, value;
};

struct pydict_cursor pydict_start(Pyheap *heap, uint64_t dict);
bool pydict_next(Pyheap *heap, struct pydict_cursor *cursor);
// 0 if it has no such key.
uint64_t pydict_get(Pyheap *heap, uint64_t dict, const char *name);
// How many slots of a frame that runs this code hold variables, and how many its stack.
bool pycode_slots(Pyheap *heap, uint64_t code, uint64_t *variables, uint64_t *stack);

// pyshape.c: what an object costs, with the buffers that it is known to own.
void pyshape_measure(Pyheap *heap, const struct pyobject *object, struct shape *shape);
// The same, but it passes on no references and counts no torn read. Returns whether it made sense.
bool pyshape_measure_aside(Pyheap *heap, const struct pyobject *object, struct shape *shape);
// pyopaque.c: adds the blocks that only an opaque object leads to. It needs all others measured.
void pyshape_adopt(Pyheap *heap, const struct pyobject *object, struct shape *shape);
bool pyshape_may_adopt(Pyheap *heap, const struct pyobject *object);

typedef void (*object_visitor)(void *data, const struct pyobject *object,
                               const struct shape *shape);
// pyholders.c: visits each object that can be reached, once. With a census, adds the holders to it.
void pyheap_traverse(Pyheap *heap, object_visitor visit, void *data, Census *census);
// Keeps the interpreter's own state from being taken for some object's buffer.
void pyheap_reserve_states(Pyheap *heap);
