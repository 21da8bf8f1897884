// The functions that stand in for an allocator's. Each passes its arguments on as they came, and
// returns what it was given.
#include "sampler/sampler.h"

#include <stdckdint.h>

#define PARAMETERS __u64 a, __u64 b, __u64 c, __u64 d, __u64 e
#define ARGUMENTS a, b, c, d, e
// The sixth register is free to carry the link, which the real function then ignores.
#define LINKED PARAMETERS, const struct hook_link *link
#define JUMP(target) __attribute__((musttail)) return (target)(ARGUMENTS, link)
#define SLOTS_AT __builtin_offsetof(struct sampler_memory, shared.slots)
#define OUT_OF_LINE static __attribute__((noinline))

typedef __u64 (*function)(LINKED);

INLINE __u64 argument(const __u64 arguments[HOOK_ARGUMENTS], __u8 number, __u64 absent)
{
    return number - 1U < HOOK_ARGUMENTS ? arguments[number - 1] : absent;
}

INLINE __u64 size_of(const __u64 arguments[HOOK_ARGUMENTS], const struct hook_link *link)
{
    __u64 size;
    return ckd_mul(&size, argument(arguments, link->size, 0), argument(arguments, link->count, 1))
               ? ~0ULL
               : size;
}

// The common case of record_request(), in as few instructions as will do.
INLINE __u64 note(__u64 block, __u64 size, enum bank bank, __u64 flags)
{
    char *slots;
    // Or the compiler keeps the address in a register that it has to save.
    __asm__ volatile("lea memory+%c1(%%rip), %0" : "=r"(slots) : "i"(SLOTS_AT));
    struct sampler_memory *base = (struct sampler_memory *)(slots - SLOTS_AT);
    __u64 pointer = thread_pointer();
    struct slot *slot =
        (struct slot *)(slots + base->private.own.quick[thread_home(pointer)][bank]);
    // And this gives its fields short offsets.
    __asm__("" : "+r"(slot));

    if (likely(slot->owner == pointer) && likely(size <= EXACT_SIZE_LIMIT) &&
        likely(size < slot->countdown) &&
        likely(!base->private.blocks.filter[filter_index(block)])) {
        slot->countdown -= size;
        slot->small[size]++;
        return block;
    }
    return record_request(block, size, bank, flags);
}

// The entry in which to mark that the thread is inside a hook. Null if there is no need, or no
// room.
INLINE struct sampler_thread *thread_to_mark(void)
{
    __u64 pointer = thread_pointer();
    struct sampler_thread *thread = &memory.private.own.threads[thread_home(pointer)];
    return likely(thread->pointer == pointer) ? thread : is_watched() ? slots_thread() : 0;
}

INLINE bool is_nested(const struct sampler_thread *thread)
{
    return thread && thread->outer && record_is_nested(thread);
}

// Calls a function that may reach further hooks, which then count nothing.
INLINE __u64 call_marked(struct sampler_thread *thread, __u64 target, LINKED)
{
    if (thread) {
        thread->outer = (__u64)__builtin_frame_address(0);
        __builtin_memset(quick_slots(thread), 0, sizeof(thread->slots));
    }
    __u64 result = ((function)target)(ARGUMENTS, link);
    if (thread) {
        thread->outer = 0;
        __builtin_memcpy(quick_slots(thread), thread->slots, sizeof(thread->slots));
    }
    return result;
}

INLINE bool leaves_to_malloc(const struct hook_link *link, __u64 size)
{
    return link->largest && size - 1 >= link->largest;
}

INLINE __u64 block_from(__u64 result, __u64 first, __u64 size, const struct hook_link *link)
{
    if (link->flags & LINK_STORES_BLOCK)
        return (int)result ? 0 : *(__u64 *)first;
    if (link->flags & LINK_IN_PLACE)
        return result >= size ? first : 0;
    return result;
}

OUT_OF_LINE __u64 on_general(LINKED)
{
    const __u64 arguments[] = {ARGUMENTS};
    __u64 size = size_of(arguments, link), old = argument(arguments, link->block, 0);
    struct sampler_thread *thread = thread_to_mark();

    if (is_nested(thread))
        return ((function)link->real)(ARGUMENTS, link);
    // Before the call, after which another thread may already have the address.
    bool was_told = load(*filter_of(old)) && record_free(old);
    bool counts = !leaves_to_malloc(link, size);
    bool only_frees = old && !size && link->bank == BANK_MALLOC;
    __u64 result = call_marked(counts ? thread : 0, link->real, ARGUMENTS, link);
    __u64 block = block_from(result, a, size, link);

    if (was_told && !block && !only_frees && !(link->flags & LINK_ALWAYS_FREES))
        record_unfree(old);
    if (counts && !only_frees)
        note(block, size, link->bank % BANK_COUNT,
             link->flags & LINK_NEEDS_NO_FREE ? SAMPLE_NEEDS_NO_FREE : 0);
    return result;
}

OUT_OF_LINE __u64 attempt_new(LINKED)
{
    const __u64 arguments[] = {ARGUMENTS};
    __u64 size = size_of(arguments, link);
    struct sampler_thread *thread = thread_to_mark();

    if (is_nested(thread))
        return 0;
    __u64 first = argument(arguments, link->alignment, size);
    return note(call_marked(thread, link->attempt, first, size, 0, 0, 0, link), size, BANK_MALLOC,
                0);
}

// No unwinder knows of our frames, so none may be left when the real one throws.
OUT_OF_LINE __u64 on_new(LINKED)
{
    bool is_plain = link->attempt == memory.private.links[FIRST_PLAIN].real && !link->count;
    __u64 block = is_plain ? note(((__u64 (*)(__u64))link->attempt)(a), a, BANK_MALLOC, 0)
                           : attempt_new(ARGUMENTS, link);
    if (block)
        return block;
    JUMP((function)link->real);
}

OUT_OF_LINE __u64 on_overflow(LINKED)
{
    __u64 size;
    if (ckd_mul(&size, b, c))
        record_request(0, ~0ULL, BANK_MALLOC, 0);
    JUMP((function)link->real);
}

OUT_OF_LINE __u64 tell_of_free(LINKED)
{
    // The realloc that this is a part of has told of it.
    if (!is_nested(thread_to_mark()) || !memory.shared.is_exact)
        record_free(link->bank == BANK_PYTHON ? b : a);
    JUMP((function)link->real);
}

INLINE __u64 on_free(LINKED)
{
    if (likely(!*filter_of(a)))
        return ((__u64 (*)(PARAMETERS))link->real)(ARGUMENTS);
    return tell_of_free(ARGUMENTS, link);
}

INLINE __u64 on_py_free(LINKED)
{
    if (likely(!*filter_of(b)))
        return ((__u64 (*)(PARAMETERS))link->real)(ARGUMENTS);
    return tell_of_free(ARGUMENTS, link);
}

INLINE __u64 on_plain(LINKED)
{
    return note(((__u64 (*)(__u64))link->real)(a), a, BANK_MALLOC, 0);
}

INLINE __u64 on_py_plain(LINKED)
{
    __u64 (*real)(__u64, __u64) = (void *)link->real;
    if (likely(b - 1 < link->largest) || !link->largest)
        return note(real(a, b), b, BANK_PYTHON, 0);
    return real(a, b);
}

#define on_py_general on_general

#define HOOK(constant, name, number)                                                               \
    __u64 hook_##name##_##number(LINKED)                                                           \
    {                                                                                              \
        link = &memory.private.links[FIRST_##constant + 0##number];                                \
        JUMP(on_##name);                                                                           \
    }

// They are numbered in octal.
#define FOUR(c, n, high, w, x, y, z)                                                               \
    HOOK(c, n, high##w) HOOK(c, n, high##x) HOOK(c, n, high##y) HOOK(c, n, high##z)
#define EIGHT(c, n, high) FOUR(c, n, high, 0, 1, 2, 3) FOUR(c, n, high, 4, 5, 6, 7)
#define HOOKS_1(c, n) HOOK(c, n, 00)
#define HOOKS_4(c, n) FOUR(c, n, 0, 0, 1, 2, 3)
#define HOOKS_8(c, n) EIGHT(c, n, 0)
#define HOOKS_16(c, n) HOOKS_8(c, n) EIGHT(c, n, 1)
#define HOOKS_32(c, n) HOOKS_16(c, n) EIGHT(c, n, 2) EIGHT(c, n, 3)
#define HOOKS_64(c, n) HOOKS_32(c, n) EIGHT(c, n, 4) EIGHT(c, n, 5) EIGHT(c, n, 6) EIGHT(c, n, 7)
#define DEFINE_HOOKS(constant, name, count) HOOKS_##count(constant, name)

HOOK_SHAPES(DEFINE_HOOKS)
