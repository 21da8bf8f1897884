// Brings memory in by each of the ways there are. Each line of input is "WAY KIB", and is answered
// with the KiB by which the kernel says that anonymous and shared memory grew.
#include "workload.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096L
#define HUGE (2L << 20)

static int file;

static char *map(long size, int flags, int fd)
{
    char *start = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (start == MAP_FAILED)
        abort();
    return start;
}

static char *reserve(long size)
{
    char *start = map(size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    madvise(start, size, MADV_NOHUGEPAGE);
    return start;
}

static FRAME void store(char *start, long size)
{
    for (long at = 0; at < size; at += PAGE)
        start[at] = 1;
    keep(start);
}

static FRAME void load(const volatile char *start, long size)
{
    for (long at = 0; at < size; at += PAGE)
        (void)start[at];
}

#define WAY(name, body)                                                                            \
    static FRAME void name(long size)                                                              \
    {                                                                                              \
        body;                                                                                      \
        keep(nullptr);                                                                             \
    }

WAY(small, store(reserve(size), size))
WAY(huge, char *start = reserve(size + HUGE); start += -(long)start & (HUGE - 1);
    madvise(start, size, MADV_HUGEPAGE); store(start, size))
WAY(shared, store(map(size, MAP_SHARED | MAP_ANONYMOUS, -1), size))
WAY(populated, map(size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1))
WAY(locked, mlock(reserve(size), size))
WAY(by_read, if (read(open("/dev/urandom", O_RDONLY), reserve(size), size) != size) abort())
WAY(zeroes, load(reserve(size), size))
WAY(cache, if (ftruncate(file, size)) abort(); load(map(size, MAP_SHARED, file), size))

// One page for each three of the other's, in a pattern that sampling by a count would fall in with.
WAY(quarter, store(reserve(size), size))
WAY(rest, store(reserve(size), size))
WAY(
    mixed, REPEAT(size / PAGE / 4) {
        quarter(PAGE);
        rest(3 * PAGE);
    })

WAY(
    churn, char *start = reserve(HUGE); REPEAT(size / HUGE) {
        store(start, HUGE);
        madvise(start, HUGE, MADV_DONTNEED);
    })

static long resident_kib(void)
{
    static char text[4096];
    int fd = open("/proc/self/smaps_rollup", O_RDONLY);

    if (read(fd, text, sizeof(text) - 1) <= 0 || close(fd))
        abort();
    return strtol(strstr(text, "Pss_Anon:") + 9, nullptr, 10) +
           strtol(strstr(text, "Pss_Shmem:") + 10, nullptr, 10);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(long size);
    } ways[] = {{"small", small},   {"huge", huge},       {"shared", shared},
                {"locked", locked}, {"by_read", by_read}, {"populated", populated},
                {"zeroes", zeroes}, {"cache", cache},     {"mixed", mixed},
                {"churn", churn}};
    char line[64];

    file = argc > 1 ? open(argv[1], O_RDWR | O_CREAT, 0600) : -1;
    setlinebuf(stdout);
    resident_kib();
    printf("ready %d\n", getpid());
    while (fgets(line, sizeof(line), stdin)) {
        char *kib = line;
        const char *name = strsep(&kib, " ");
        long before = resident_kib();
        for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++)
            if (!strcmp(name, ways[i].name))
                ways[i].run(strtol(kib, nullptr, 10) << 10);
        printf("%ld\n", resident_kib() - before);
    }
    return 0;
}
