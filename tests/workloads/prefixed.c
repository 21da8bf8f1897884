// Uses a linked-in jemalloc whose functions have a prefix, beside the C library's malloc.
#include "workload.h"

void *je_malloc(size_t size);
void *je_mallocx(size_t size, int flags);
void *je_rallocx(void *block, size_t size, int flags);
void je_sdallocx(void *block, size_t size, int flags);
void je_free(void *block);

FRAME static void by_malloc(void)
{
    REPEAT(1000) je_free(keep(je_malloc(101)));
}

FRAME static void by_mallocx_and_rallocx(void)
{
    REPEAT(1000) je_sdallocx(je_rallocx(je_mallocx(102, 0), 5000, 0), 5000, 0);
}

FRAME static void by_libc(void)
{
    REPEAT(1000) free(keep(malloc(103)));
}

int main(void)
{
    by_malloc();
    by_mallocx_and_rallocx();
    by_libc();
    return 0;
}
