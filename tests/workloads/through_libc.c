// Allocates below the C library's own frames. Each chain has a size of its own.
#include "workload.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define CALLS 100

static int comparisons;

FRAME static void copy_text(void)
{
    free(keep(strdup(keep("eleven here"))));
}

FRAME static void format_text(void)
{
    char *text;
    if (asprintf(&text, "%2000d", 1) < 0)
        abort();
    free(text);
}

FRAME static ssize_t on_write(void *cookie, const char *bytes, size_t length)
{
    (void)cookie, (void)bytes;
    if (length)
        free(keep(malloc(2002)));
    return (ssize_t)length;
}

FRAME static void print_number(FILE *stream)
{
    fprintf(stream, "%.1f", 1.5);
    keep(nullptr);
}

FRAME static int compare(const void *left, const void *right)
{
    if (!comparisons++)
        free(keep(malloc(2003)));
    return *(const int *)left - *(const int *)right;
}

FRAME static void sort_numbers(void)
{
    int numbers[] = {3, 1, 2};
    comparisons = 0;
    qsort(numbers, 3, sizeof(int), compare);
    keep(numbers);
}

FRAME static void on_signal(int number)
{
    free(keep(malloc(2004 + number - SIGUSR1))); // NOLINT: raise() makes it safe
}

FRAME static void interrupted(void)
{
    raise(SIGUSR1);
    keep(nullptr);
}

FRAME static void at_thread_end(void *block)
{
    free(block);
    free(keep(malloc(2006)));
}

FRAME static void *in_thread(void *key)
{
    pthread_setspecific(*(pthread_key_t *)key, malloc(2005));
    return nullptr;
}

FRAME static void map_memory(void)
{
    munmap(mmap(nullptr, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
           1 << 16);
    keep(nullptr);
}

// Each of these makes the allocator map memory of its own.
FRAME static void allocate_much(void)
{
    free(keep(realloc(keep(calloc(1, 1 << 20)), 1 << 22)));
}

FRAME __attribute__((constructor)) static void before_main(void)
{
    free(keep(malloc(2007)));
}

FRAME static void after_main(void)
{
    free(keep(malloc(2008)));
}

int main(void)
{
    FILE *stream = fopencookie(nullptr, "w", (cookie_io_functions_t){.write = on_write});
    pthread_key_t key;
    pthread_t thread;

    if (!stream || setvbuf(stream, nullptr, _IONBF, 0) || pthread_key_create(&key, at_thread_end) ||
        atexit(after_main))
        abort();
    signal(SIGUSR1, on_signal);
    REPEAT(CALLS)
    {
        copy_text();
        format_text();
        print_number(stream);
        sort_numbers();
        interrupted();
        map_memory();
        allocate_much();
        if (pthread_create(&thread, nullptr, in_thread, &key) || pthread_join(thread, nullptr))
            abort();
    }
    return 0;
}
