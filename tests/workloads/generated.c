// Allocates under code that it has generated. For each line "SIZE" it does so once, and answers
// with the code's address; "0" allocates nothing.
#include "workload.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

// push %rbp; mov %rsp, %rbp; call *%rsi; pop %rbp; ret
static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};

FRAME static void *allocate(size_t size)
{
    return keep(malloc(size));
}

int main(void)
{
    void *page =
        mmap(nullptr, sizeof(code), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *(*generated)(size_t, void *(*)(size_t)) = page;
    char line[32];

    if (page == MAP_FAILED || mprotect(memcpy(page, code, sizeof(code)), sizeof(code), PROT_EXEC))
        return 1;
    setlinebuf(stdout);
    puts("ready 0");
    while (fgets(line, sizeof(line), stdin)) {
        size_t size = strtoul(line, nullptr, 10);
        if (size)
            free(generated(size, allocate));
        printf("%zu\n", (size_t)page);
    }
    return 0;
}
