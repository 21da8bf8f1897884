// Holds memory in each of the ways that `leaks` must tell apart. Like the puppet, it answers each
// line of its input with one.
#include "workload.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define ROUND_NS 10000000
#define CACHE_SLOTS 400
#define TOOTH_ROUNDS 37
#define MOST_HELD 4096

static atomic_long rounds;
static void *held[MOST_HELD];

static void *touched(void *block, size_t size)
{
    return keep(memset(block, 1, size));
}

FRAME static void leak(void)
{
    touched(malloc(10000), 10000);
}

// It holds more than the leak does, and turns over.
FRAME static void cache(void)
{
    static void *slots[CACHE_SLOTS];
    static long next;

    REPEAT(8)
    {
        free(slots[next % CACHE_SLOTS]);
        slots[next++ % CACHE_SLOTS] = touched(malloc(50000), 50000);
    }
}

FRAME static void sawtooth(void)
{
    static void *batch[TOOTH_ROUNDS];

    for (int i = 0; rounds % TOOTH_ROUNDS == 0 && i < TOOTH_ROUNDS; i++)
        free(batch[i]);
    batch[rounds % TOOTH_ROUNDS] = touched(malloc(3000), 3000);
}

FRAME static void resize(void)
{
    static void *buffer;
    buffer = keep(realloc(buffer, 1000 * (rounds + 1)));
}

FRAME static void scratch(void)
{
    free(keep(malloc(200)));
}

FRAME static void once(void)
{
    touched(malloc(70000), 70000);
}

// It makes up for rounds that a busy machine delays, so its growth is even.
static void *serve(void *unused)
{
    struct timespec due;

    clock_gettime(CLOCK_MONOTONIC, &due);
    for (;; rounds++) {
        leak();
        cache();
        sawtooth();
        resize();
        scratch();
        if (rounds == 250)
            once();
        due.tv_sec += (due.tv_nsec + ROUND_NS) / 1000000000;
        due.tv_nsec = (due.tv_nsec + ROUND_NS) % 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, nullptr);
    }
    return unused;
}

FRAME static void hold(long count, size_t size)
{
    for (long i = 0; i < count; i++)
        held[i] = touched(malloc(size), size);
}

static void release(long count, long sparing_every)
{
    for (long i = 0; i < count; i++)
        if (!sparing_every || (i + 1) % sparing_every)
            free(held[i]);
}

FRAME static void reserve(size_t size, size_t used)
{
    touched(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                 -1, 0),
            used);
}

static void read_file(const char *path)
{
    int fd = open(path, O_RDONLY);
    off_t size = lseek(fd, 0, SEEK_END);
    const volatile char *bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_LOCKED, fd, 0);

    for (off_t at = 0; at < size; at += 4096)
        (void)bytes[at];
}

int main(void)
{
    char line[4096], *end;
    pthread_t thread;

    printf("ready %d\n", getpid());
    while (!fflush(stdout) && fgets(line, sizeof(line), stdin)) {
        char *text = line, *name = strsep(&text, " \n");
        long first = strtol(text, &end, 10), second = strtol(end, nullptr, 10);

        if (!strcmp(name, "serve"))
            pthread_create(&thread, nullptr, serve, nullptr);
        else if (!strcmp(name, "hold")) // COUNT SIZE
            hold(first, second);
        else if (!strcmp(name, "release")) // COUNT [SPARING_EVERY]
            release(first, second);
        else if (!strcmp(name, "reserve")) // SIZE USED
            reserve(first, second);
        else if (!strcmp(name, "read")) // PATH
            read_file(strsep(&text, "\n"));
        printf("%ld\n", rounds);
    }
    return 0;
}
