// Fills its cgroup in known ways. It says "ready PID", and answers each line with "ok".
#include "workload.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1L << 20)
#define BLOCK 4000
#define DISK 3 // a descriptor that it inherits

static char buffer[1 << 16];

static void must(int is_done)
{
    if (!is_done) {
        perror("filler");
        exit(1);
    }
}

static FRAME void leak_rows(long mib)
{
    REPEAT(mib * MIB / BLOCK)
    keep(memset(malloc(BLOCK), 1, BLOCK));
}

static FRAME void *take_at_once(long mib)
{
    return keep(memset(malloc(mib * MIB), 1, mib * MIB));
}

// Keeps one small block between each two large ones, and frees the large.
static FRAME void fragment(long mib)
{
    void **last = nullptr;

    REPEAT(mib * MIB / BLOCK)
    {
        void **large = memset(malloc(BLOCK), 1, BLOCK);
        *large = last;
        last = large;
        keep(malloc(16));
    }
    for (void **next; last; last = next) {
        next = *last;
        free(last);
    }
}

static int write_file(const char *path, long bytes)
{
    int fd = open(path, O_RDWR | O_CREAT | O_APPEND, 0600);
    for (; bytes > 0; bytes -= sizeof(buffer))
        must(write(fd, buffer, bytes < (long)sizeof(buffer) ? (size_t)bytes : sizeof(buffer)) > 0);
    return fd;
}

static void write_in_child(const char *path, long mib)
{
    if (!fork()) {
        write_file(path, mib * MIB);
        _exit(0);
    }
    wait(nullptr);
}

static void write_crumbs(const char *folder, long mib)
{
    char path[512];

    mkdir(folder, 0700);
    for (long i = 0; i < mib * MIB / (long)sizeof(buffer); i++) {
        snprintf(path, sizeof(path), "%s/%ld", folder, i);
        close(write_file(path, sizeof(buffer)));
    }
}

static void map_disk(long mib)
{
    char *file = mmap(nullptr, mib * MIB, PROT_READ, MAP_SHARED, DISK, 0);

    must(file != MAP_FAILED);
    for (long at = 0; at < mib * MIB; at += 4096)
        (void)*(volatile char *)(file + at);
}

// Each takes a directory entry with a name of its own.
static void look_for_missing(long count)
{
    char path[256];

    for (long i = 0; i < count; i++) {
        snprintf(path, sizeof(path), "/%0240ld", i);
        (void)!access(path, F_OK);
    }
}

static void *map_anonymous(long mib, int flags)
{
    void *map = mmap(nullptr, mib * MIB, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
    must(map != MAP_FAILED);
    return map;
}

static void fork_idlers(long count)
{
    REPEAT(count)
    if (!fork())
        pause();
}

static void leak_for_ever(long pause_ms)
{
    for (;; usleep(pause_ms * 1000))
        leak_rows(1);
}

static void obey(const char *verb, long number, const char *path)
{
    if (!strcmp(verb, "leak"))
        leak_rows(number);
    else if (!strcmp(verb, "drip"))
        leak_for_ever(number);
    else if (!strcmp(verb, "spike"))
        take_at_once(number);
    else if (!strcmp(verb, "hump")) {
        static void *hump;
        free(hump);
        hump = number ? take_at_once(number) : nullptr;
    } else if (!strcmp(verb, "fragment"))
        fragment(number);
    else if (!strcmp(verb, "spool"))
        write_in_child(path, number);
    else if (!strcmp(verb, "hide"))
        must(write_file(path, number * MIB) >= 0 && !unlink(path));
    else if (!strcmp(verb, "crumbs"))
        write_crumbs(path, number);
    else if (!strcmp(verb, "share"))
        memset(map_anonymous(number, MAP_SHARED), 1, number * MIB);
    else if (!strcmp(verb, "reserve"))
        memset(map_anonymous(number, MAP_PRIVATE | MAP_NORESERVE), 1, MIB);
    else if (!strcmp(verb, "map"))
        map_disk(number);
    else if (!strcmp(verb, "read"))
        REPEAT(number * MIB / (long)sizeof(buffer))
    must(read(DISK, buffer, sizeof(buffer)) > 0);
    else if (!strcmp(verb, "miss")) look_for_missing(number);
    else if (!strcmp(verb, "fork")) fork_idlers(number);
    else exit(strcmp(verb, "quit") != 0);
}

int main(void)
{
    char line[512], verb[16], path[256] = "";

    setlinebuf(stdout);
    printf("ready %d\n", getpid());
    for (char *rest; fgets(line, sizeof(line), stdin); puts("ok")) {
        sscanf(line, "%15s", verb);
        long number = strtol(line + strlen(verb), &rest, 10);
        sscanf(rest, " %255[^\n]", path);
        obey(verb, number, path);
    }
    return 0;
}
