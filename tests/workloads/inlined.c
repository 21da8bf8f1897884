// Allocates through inlined calls, on a cue. The tests find lines by the words after "at:".
#include "workload.h"

#include <string.h>
#include <unistd.h>

#define INLINE static inline __attribute__((always_inline))

void *volatile last_block;

// The call is its last instruction, so the return address lies in its caller.
INLINE void *innermost(size_t size)
{
    return malloc(size); // at: innermost
}

INLINE void middle(size_t size)
{
    void *block = innermost(size); // at: middle
    last_block = block;
}

FRAME static void outer(void)
{
    middle(2001); // at: outer
}

int main(int argc, char **argv)
{
    char cue;
    if (argc > 1 && (write(STDOUT_FILENO, "ready 0\n", 8) < 0 || read(STDIN_FILENO, &cue, 1) < 0))
        return 1;
    outer(); // at: main
    last_block = strdup(keep("ten bytes"));
    return !argv;
}
