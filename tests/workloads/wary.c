// Keeps pointers to its allocator. For each letter of its input or its argument, it leaks 100
// blocks and says whether they still compare equal. Before that, `f` forks and leaves the rest to
// the child, and `s` has a child overwrite the sampler's counts.
#include "workload.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void *(*volatile allocate)(size_t);
static void (*volatile release)(void *);

static void scribble(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512], *rest;

    while (maps && fgets(line, sizeof(line), maps)) {
        if (!strstr(line, "heapsnoop-counts"))
            continue;
        unsigned long start = strtoul(line, &rest, 16), end = strtoul(rest + 1, nullptr, 16);
        memset((void *)start, 0xff, end - start);
        _exit(0);
    }
    _exit(1);
}

static int obey(char letter)
{
    int status = 0;

    if (letter == 's' && !fork())
        scribble();
    if (letter == 's')
        wait(&status);
    if (letter == 'f' && fork())
        _exit(wait(nullptr) < 0);
    REPEAT(100) keep(malloc(10000));
    return !status && allocate == malloc && release == free;
}

int main(int argc, char **argv)
{
    char letter;

#ifdef LOCKS
    mlockall(MCL_CURRENT);
#endif
    allocate = malloc;
    release = free;
    if (argc > 1)
        return !obey(*argv[1]);
    dprintf(STDOUT_FILENO, "ready %d\n", getpid());
    while (read(STDIN_FILENO, &letter, 1) == 1)
        if (letter != '\n' && write(STDOUT_FILENO, obey(letter) ? "1\n" : "0\n", 2) < 0)
            return 1;
    return 0;
}
