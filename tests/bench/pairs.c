// For each line "THREADS COUNT", runs so many malloc and free pairs in each thread, and answers
// with the picoseconds that one took. Each malloc has 12 frames above it.
#include "tests/workloads/workload.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <time.h>

#define OWN_FRAMES 9 // and run(), and the C library's two

static long count;
static pthread_barrier_t start;

FRAME static void *descend(int depth)
{
    char locals[40];
    keep(locals);
    if (depth > 1)
        return keep(descend(depth - 1));
    REPEAT(count) free(keep(malloc(64)));
    return nullptr;
}

FRAME static void *run(void *cpu)
{
    struct timespec before, after;
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    CPU_SET((long)cpu, &cpus);
    sched_setaffinity(0, sizeof(cpus), &cpus);
    pthread_barrier_wait(&start);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &before);
    descend(OWN_FRAMES);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &after);
    return (
        void *)(((after.tv_sec - before.tv_sec) * 1000000000L + after.tv_nsec - before.tv_nsec) *
                1000 / count);
}

int main(void)
{
    char line[64], *rest;

    puts("ready 0");
    while (!fflush(stdout) && fgets(line, sizeof(line), stdin)) {
        pthread_t threads[2];
        long thread_count = strtol(line, &rest, 10) > 1 ? 2 : 1, sum = 0;
        count = strtol(rest, nullptr, 10);
        pthread_barrier_init(&start, nullptr, thread_count);
        for (long i = 0; i < thread_count; i++)
            pthread_create(&threads[i], nullptr, run, (void *)i);
        for (long i = 0; i < thread_count; i++) {
            void *picoseconds;
            pthread_join(threads[i], &picoseconds);
            sum += (long)picoseconds;
        }
        printf("%ld\n", sum / thread_count);
    }
    return 0;
}
