// Tells live objects from other blocks, and finds the block that holds something.
#include "census/pyheap.h"

// PYTHONMALLOC=debug puts a size and then this before each block, but for the lowest byte. A large
// block passes through two domains, and has two.
#define GUARD 0xfdfdfdfdfdfdfdULL
#define GUARD_BYTES 16
#define MAX_GUARDS 2
#define LEAST_PROGRAM_ADDRESS (4 << 20)
// Of a free-threaded build
#define SHARED_FLAG_BITS 2
#define LEAST_DEFERRED (1LL << 56) // a count that is left to the collector has a huge one added
#define NEVER_IN_FLAGS 0x00fcff00U // of the flags, lock and collector's bits before the local count

uint64_t pyobject_split_references(const Pyheap *heap, const uint8_t *head)
{
    int64_t shared = (int64_t)word_in(head, heap->at.shared_references) >> SHARED_FLAG_BITS;

    if ((ABS(shared) > UINT32_MAX && shared < LEAST_DEFERRED) ||
        half_in(head, heap->at.local_references - 4) & NEVER_IN_FLAGS)
        return 0;
    return half_in(head, heap->at.local_references) + (uint64_t)shared;
}

// Where a program is not position independent, an array's first item can pass for a count.
static bool is_reference(Pyheap *heap, uint64_t word)
{
    return word % 8 == 0 && pages_state(heap->pages, word) != PAGE_UNTOUCHED &&
           pytype_at(heap, memory_word(heap->memory, word + heap->core.object_type));
}

static inline struct pytype *live_type(Pyheap *heap, const uint8_t *head)
{
    uint64_t references = pyobject_references(heap, head);
    uint64_t type = word_in(head, heap->core.object_type);

    if (!references || !may_be_pointer(type) ||
        (references >= LEAST_PROGRAM_ADDRESS && is_reference(heap, references)))
        return nullptr;
    return pytype_at(heap, type);
}

// A short buffer can end in the type pointer of what was there before it.
static inline bool has_gc_head(const Pyheap *heap, const struct pytype *type, const uint8_t *head)
{
    return !(type->flags & GC_FLAG) || !heap->at.gc_bytes ||
           (word_in(head, -16) | word_in(head, -8)) < ADDRESS_LIMIT;
}

bool pyobject_in(Pyheap *heap, const struct heap_block *block, const uint8_t *copy,
                 struct head_copy *spare, struct pyobject *object)
{
    uint8_t start[MAX_GUARDS * GUARD_BYTES + MAX_PREHEADER + 32];
    const uint8_t *bytes = copy ? copy : start;
    unsigned guards = 0;

    if (!copy)
        memory_read(heap->memory, block->address, start, sizeof(start));
    for (; guards < MAX_GUARDS * GUARD_BYTES && word_in(bytes, guards + 8) >> 8 == GUARD;
         guards += GUARD_BYTES)
        heap->has_guards = true;
    for (unsigned before = 0;
         before <= MAX_PREHEADER && guards + before + heap->at.object_bytes <= block->usable;
         before += GRAIN) {
        struct pytype *type = live_type(heap, bytes + guards + before);
        if (!type || type->before != before || !has_gc_head(heap, type, bytes + guards + before))
            continue;
        *object = (struct pyobject){block->address + guards + before,
                                    type,
                                    copy ? copy + guards + before : spare->bytes + MAX_PREHEADER,
                                    copy,
                                    {block->address, block->usable, block->overhead, block->home}};
        if (!copy)
            memory_read(heap->memory, object->address - MAX_PREHEADER, spare, sizeof(*spare));
        return true;
    }
    return false;
}

bool pyobject_at(Pyheap *heap, uint64_t address, struct head_copy *copy, struct pyobject *object)
{
    memory_read(heap->memory, address - MAX_PREHEADER, copy, sizeof(*copy));
    *object = (struct pyobject){.address = address, .head = copy->bytes + MAX_PREHEADER};
    if (!(object->type = live_type(heap, object->head)))
        return false;
    // A type that no class statement made has no preheader, wherever its module has put it.
    if (pages_use(heap->pages, address) == USE_STATIC ||
        (object->type->kind == KIND_TYPE &&
         !(memory_word(heap->memory, address + heap->at.type_flags) & HEAP_TYPE_FLAG)))
        object->block = (struct heap_block){.home = HOME_STATIC};
    else
        pyheap_block_at(heap, address - object->type->before, &object->block);
    return true;
}

void pyheap_find_block(Pyheap *heap, uint64_t address, struct heap_block *block)
{
    for (int i = 0;
         heap->has_guards && i < MAX_GUARDS && memory_word(heap->memory, address - 8) >> 8 == GUARD;
         i++)
        address -= GUARD_BYTES;

    unsigned use = pages_use(heap->pages, address);

    *block = (struct heap_block){address, .home = use == USE_STATIC ? HOME_STATIC : HOME_ELSEWHERE};
    if (use == USE_STATIC ||
        (use < USE_POOL && heap->glibc && glibc_block_at(heap->glibc, address, block)))
        return;
    if (use >= USE_POOL)
        block->usable = (uint64_t)(use - USE_POOL) * GRAIN;
    else if (use == USE_UNKNOWN && heap->pymalloc)
        block->usable = pymalloc_peek(heap->pymalloc, address);
    block->home = block->usable ? HOME_POOL : block->home;
}
