// Calls each of malloc's relatives 1,000 times, each from a function and with a size of its own.
#include "workload.h"

#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>

#define CALLS 1000
#define IMPOSSIBLE ((size_t)keep((void *)(1ULL << 62)))

#define CASE(name, call)                                                                           \
    FRAME static void name(void)                                                                   \
    {                                                                                              \
        REPEAT(CALLS) free(keep(call));                                                            \
    }

static inline __attribute__((always_inline)) void *posix_block(size_t alignment, size_t size)
{
    void *block;
    return posix_memalign(&block, alignment, size) ? nullptr : block;
}

CASE(by_malloc, malloc(101))
CASE(by_malloc_of_nothing, malloc((size_t)keep(0)))
CASE(by_calloc, calloc(6, 17))
CASE(by_realloc_of_null, realloc(keep(nullptr), 103))
CASE(by_reallocarray, reallocarray(keep(nullptr), 8, 13))
CASE(by_memalign_small, memalign(8, 105))
CASE(by_memalign_large, memalign(256, 106))
CASE(by_aligned_alloc, aligned_alloc(64, 128))
CASE(by_posix_memalign_small, posix_block(16, 107))
CASE(by_posix_memalign_large, posix_block(128, 108))
CASE(by_valloc, valloc(109))
#ifdef __GLIBC__
CASE(by_pvalloc, pvalloc(110))
#endif

FRAME static void *first_block(void)
{
    return keep(malloc(200));
}

CASE(by_realloc_in_place, realloc(first_block(), 199))
CASE(by_realloc_moving, realloc(first_block(), 300000))

FRAME static void by_realloc_to_nothing(void)
{
    REPEAT(CALLS) free(keep(realloc(first_block(), (size_t)keep(0))));
}

FRAME static void by_impossible_sizes(void)
{
    void *block = first_block();
    if (malloc(IMPOSSIBLE) || calloc(IMPOSSIBLE, 8) || realloc(block, IMPOSSIBLE) ||
        posix_block(64, IMPOSSIBLE) || reallocarray(nullptr, IMPOSSIBLE, 8) ||
        mmap(nullptr, IMPOSSIBLE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED)
        abort();
    free(block);
}

// Each of these ends in a tail call, so all seem to come from one place with one size.
FRAME static void *tail_malloc(void)
{
    return malloc(112);
}

FRAME static void *tail_calloc(void)
{
    return calloc(1, 112);
}

FRAME static void *tail_memalign(void)
{
    return memalign(64, 112);
}

FRAME static void by_turns_from_one_place(void)
{
    static void *(*volatile const turns[])(void) = {tail_calloc, tail_malloc, tail_memalign,
                                                    tail_malloc};
    for (volatile int i = 0; i < CALLS; i++)
        free(turns[i % 4]());
}

FRAME static void *by_thread(void *unused)
{
    REPEAT(100000) keep(malloc(24));
    free(keep(malloc(64 << 20)));
    return unused;
}

int main(void)
{
    pthread_t threads[2];

    by_malloc();
    by_malloc_of_nothing();
    by_calloc();
    by_realloc_of_null();
    by_reallocarray();
    by_memalign_small();
    by_memalign_large();
    by_aligned_alloc();
    by_posix_memalign_small();
    by_posix_memalign_large();
    by_valloc();
#ifdef __GLIBC__
    if (!getenv("NO_PVALLOC"))
        by_pvalloc();
#endif
    by_realloc_in_place();
    by_realloc_moving();
    by_realloc_to_nothing();
    by_impossible_sizes();
    by_turns_from_one_place();
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], nullptr, by_thread, nullptr);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], nullptr);
    return 0;
}
