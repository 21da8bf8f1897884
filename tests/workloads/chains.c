// Allocates at the end of known call chains. Each chain has a size of its own.
#include "workload.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#define CALLS 100

#define LINK(name, callee)                                                                         \
    FRAME static void *name(void)                                                                  \
    {                                                                                              \
        return keep(callee);                                                                       \
    }

LINK(five, strdup(keep("ten bytes")))
LINK(four, five())
LINK(three, four())
LINK(two, three())
LINK(one, two())

LINK(b, malloc(1001))
LINK(a, b())

FRAME static void *recurse(int depth, size_t size)
{
    return keep(depth > 1 ? recurse(depth - 1, size) : malloc(size));
}

FRAME static void *realigned(int length)
{
    __attribute__((aligned(64))) char aligned[64];
    char variable[length];
    keep(aligned);
    keep(variable);
    return keep(recurse(1, 1004));
}

FRAME static void *large_frame(void)
{
    char buffer[100000];
    keep(buffer);
    return keep(realigned(50));
}

FRAME static void on_signal(int number)
{
    free(keep(malloc(1005 + number - SIGUSR1))); // NOLINT: raise() makes it safe
}

FRAME static void interrupted(void)
{
    raise(SIGUSR1);
    keep(nullptr);
}

// Has a name but no unwind information, and only rbx knows where its frame is.
void *without_cfi(void *(*callee)(void));
__asm__(".text\n.type without_cfi, @function\n"
        "without_cfi: push %rbx; mov %rsp, %rbx; and $-64, %rsp; call *%rdi\n"
        "mov %rbx, %rsp; pop %rbx; ret\n"
        ".size without_cfi, . - without_cfi\n");
LINK(below_no_cfi, malloc(1006))

FRAME __attribute__((constructor)) static void before_main(void)
{
    free(keep(malloc(1007)));
}

// Each path of turns is a stack of its own.
static void *branch(unsigned path, int depth);

FRAME static void *left(unsigned path, int depth)
{
    return keep(branch(path, depth));
}

FRAME static void *right(unsigned path, int depth)
{
    return keep(branch(path, depth));
}

FRAME static void *branch(unsigned path, int depth)
{
    return keep(!depth ? malloc(1008) : (path & 1 ? right : left)(path >> 1, depth - 1));
}

static void converse(const char *line)
{
    char reply[16];
    if (write(STDOUT_FILENO, line, strlen(line)) < 0 ||
        read(STDIN_FILENO, reply, sizeof(reply)) < 0)
        abort();
}

// With no argument, the chains. With BITS, 2^BITS stacks; with a second argument, on a cue, and
// on another it leaks a block.
int main(int argc, char **argv)
{
    if (argc > 1) {
        int bits = (int)strtol(argv[1], nullptr, 10);
        if (argc > 2)
            converse("ready 0\n");
        for (unsigned path = 0; path < 1U << bits; path++)
            free(branch(path, bits));
        if (argc > 2) {
            converse("done\n");
            keep(a());
            converse("leaked\n");
        }
        return 0;
    }
    signal(SIGUSR1, on_signal);
    REPEAT(CALLS)
    {
        free(one());
        free(a());
        free(recurse(124, 1002)); // with main and the three frames below it, 128
        free(recurse(125, 1003));
        free(large_frame());
        interrupted();
        free(without_cfi(below_no_cfi));
    }
    return 0;
}
