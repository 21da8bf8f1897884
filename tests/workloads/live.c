// Plays the scene that each line of input names, with a number after it, and answers with a line.
// What each function leaves alive is known.
#include "workload.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096L
#define THREADS 4
#define EARLY_BLOCKS 100

static long count;
static void *early[EARLY_BLOCKS];
static void (*volatile copy_of_free)(void *);
static volatile size_t impossible = 1UL << 46;

FRAME static void every_entry(void)
{
    REPEAT(count)
    {
        void *blocks[] = {malloc(11),
                          calloc(3, 7),
                          realloc(keep(nullptr), 31),
                          memalign(8, 41),
                          memalign(256, 51),
                          aligned_alloc(64, 64),
                          reallocarray(keep(nullptr), 9, 9),
                          nullptr};
        if (posix_memalign(&blocks[7], 128, 91))
            abort();
        // Every other round is freed.
        for (int i = 0; i < 8 && repeat_ % 2; i++)
            free(keep(blocks[i]));
        keep(blocks);
    }
}

FRAME static void *first_home(size_t size)
{
    return keep(malloc(size));
}

FRAME static void resized(void)
{
    REPEAT(count)
    {
        keep(realloc(first_home(100), 99));
        keep(realloc(first_home(100), 5000));
        keep(realloc(first_home(200000), 400000));
        free(keep(realloc(first_home(100), 0))); // NOLINT: that is what is being tried
    }
}

FRAME static void failures(void)
{
    void *block = &block;

    REPEAT(count)
    {
        if (realloc(first_home(77), impossible) || realloc(first_home(3), impossible << 17) ||
            keep(malloc(impossible)) || !posix_memalign(&block, 64, impossible) ||
            mmap(nullptr, impossible * 3 / 2, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
                MAP_FAILED)
            abort();
    }
}

// Each thread resizes and frees what the others have made, so addresses pass between them.
FRAME static void *trade(void *unused)
{
    static void *_Atomic shelf;

    REPEAT(count)
    {
        void *block = realloc(keep(malloc(48)), repeat_ % 2 ? 48 : 2000);
        free(realloc(__atomic_exchange_n((void **)&shelf, block, __ATOMIC_SEQ_CST), 48));
    }
    free(__atomic_exchange_n((void **)&shelf, nullptr, __ATOMIC_SEQ_CST));
    return unused;
}

// Small blocks, with one that malloc maps by itself.
FRAME static void *hoard(void *unused)
{
    keep(malloc(64 << 20));
    REPEAT(count) keep(malloc(24));
    return unused;
}

static void in_threads(void *(*body)(void *))
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], nullptr, body, nullptr);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], nullptr);
}

static void race(void)
{
    in_threads(trade);
}

static void threads(void)
{
    in_threads(hoard);
}

static void free_early(void)
{
    for (int i = 0; i < EARLY_BLOCKS; i++)
        free(early[i]);
}

FRAME static void in_child(void)
{
    REPEAT(count) keep(malloc(30));
}

static void forked(void)
{
    void *inherited = first_home(1000);
    int child = fork();

    if (!child) {
        free(inherited);
        in_child();
        _exit(0);
    }
    waitpid(child, nullptr, 0);
}

FRAME static char *map(void *place, long pages, int protection)
{
    return keep(mmap(place, pages * PAGE, protection,
                     MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1, 0));
}

// Leaves 3 + 4 pages of the first, nothing of the second, then 2, 40, nothing and 6.
FRAME static void mappings(void)
{
    char *parted = map(nullptr, 10, PROT_WRITE), *reserved = map(nullptr, 100, PROT_NONE);

    munmap(parted + 3 * PAGE, 2 * PAGE - 1);
    map(parted + 9 * PAGE, 1, PROT_NONE);
    map(reserved + 40 * PAGE, 20, PROT_WRITE);
    munmap(reserved + 50 * PAGE, 30 * PAGE);
    munmap(reserved, 100 * PAGE);
    keep(mremap(map(nullptr, 8, PROT_WRITE), 8 * PAGE, 2 * PAGE, 0));
    keep(mremap(map(nullptr, 5, PROT_WRITE), 5 * PAGE, 40 * PAGE, MREMAP_MAYMOVE));
    char *home = map(nullptr, 7, PROT_NONE);
    munmap(mremap(map(nullptr, 7, PROT_WRITE), 7 * PAGE, 7 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED,
                  home),
           7 * PAGE);
    keep(mremap(map(nullptr, 6, PROT_WRITE), 6 * PAGE, impossible * 3 / 2, 0));
}

static void map_in_handler(int signal)
{
    munmap(map(nullptr, signal, PROT_WRITE), signal * PAGE);
}

static volatile int is_mapping;

// Its signals come on a stack that lies above its own, mostly in the middle of a call of mmap.
static void *map_under_signals(void *other_stack)
{
    sigaltstack(&(stack_t){other_stack, 0, 16 * PAGE}, nullptr);
    REPEAT(count)
    munmap(mmap(nullptr, 4 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0),
           4 << 20);
    is_mapping = 0;
    return nullptr;
}

static void signals(void)
{
    char other_stack[16 * PAGE];
    pthread_t thread;

    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = map_in_handler, .sa_flags = SA_ONSTACK},
              nullptr);
    is_mapping = 1;
    pthread_create(&thread, nullptr, map_under_signals, other_stack);
    while (!usleep(5000) && is_mapping)
        pthread_kill(thread, SIGUSR1);
    pthread_join(thread, nullptr);
}

FRAME static void *at_the_peak(size_t size)
{
    return keep(malloc(size));
}

FRAME static void *after_the_peak(size_t size)
{
    return keep(malloc(size));
}

FRAME static void temporary(void)
{
    REPEAT(count) free(keep(malloc(10)));
}

static void peak(void)
{
    void *kept = first_home(3000), *spike = at_the_peak(1000000);

    free(spike);
    free(kept);
    after_the_peak(900000);
    temporary();
}

static void many(void)
{
    REPEAT(count) first_home(16);
}

// A shelf of blocks that turns over. Their sizes vary, so not every address comes again.
FRAME static void freed_by_copy(void)
{
    void *shelf[64] = {};
    REPEAT(count)
    {
        void **place = &shelf[repeat_ * repeat_ / 3 % 64];
        copy_of_free(*place);
        *place = keep(malloc(2000 + repeat_ * 2654435761 % 4000));
    }
    for (int i = 0; i < 64; i++)
        copy_of_free(shelf[i]);
}

static void brief_mappings(void)
{
    REPEAT(count) munmap(map(nullptr, 1, PROT_WRITE), PAGE);
}

static void *locked_page;

FRAME static void on_fault(int signal)
{
    free(keep(malloc(1000 + signal - SIGSEGV)));
    mprotect(locked_page, PAGE, PROT_WRITE);
}

// posix_memalign faults as it stores its result, so the handler runs before it has returned.
FRAME static void call_within_call(void)
{
    locked_page = map(nullptr, 1, PROT_NONE);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault}, nullptr);
    if (posix_memalign(locked_page, 64, 2000))
        abort();
}

// Shared pages keep their content when they are dropped, as if they were swapped out.
FRAME static void under_absent_pages(void)
{
    char apart[4 * PAGE];
    madvise((void *)((long)keep(apart + 3 * PAGE) & -PAGE), 3 * PAGE, MADV_DONTNEED);
    keep(first_home(3000));
}

static void *on_shared_stack(void *unused)
{
    char apart[4 * PAGE];
    under_absent_pages();
    keep(apart);
    return unused;
}

static void paged_out(void)
{
    void *stack = mmap(nullptr, 64 * PAGE, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, 64 * PAGE);
    pthread_create(&thread, &attributes, on_shared_stack, nullptr);
    pthread_join(thread, nullptr);
}

int main(void)
{
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {{"every_entry", every_entry},
                  {"resized", resized},
                  {"failures", failures},
                  {"race", race},
                  {"threads", threads},
                  {"free_early", free_early},
                  {"forked", forked},
                  {"mappings", mappings},
                  {"signals", signals},
                  {"peak", peak},
                  {"freed_by_copy", freed_by_copy},
                  {"brief_mappings", brief_mappings},
                  {"call_within_call", call_within_call},
                  {"paged_out", paged_out},
                  {"many", many}};
    static char input[256], output[256];
    char line[64];

    setvbuf(stdin, input, _IOLBF, sizeof(input));
    setvbuf(stdout, output, _IOLBF, sizeof(output));
    copy_of_free = free;
    for (int i = 0; i < EARLY_BLOCKS; i++)
        early[i] = malloc(500);
    for (puts("ready 0"); fgets(line, sizeof(line), stdin); puts("0")) {
        size_t length = strcspn(line, " \n");
        count = strtol(line + length, nullptr, 10);
        line[length] = '\0';
        for (size_t i = 0; i < sizeof(scenes) / sizeof(*scenes); i++)
            if (!strcmp(line, scenes[i].name))
                scenes[i].play();
    }
    return 0;
}
