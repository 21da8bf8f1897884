// Brings OpenTelemetry's probes, behind their semaphores. For each line of input it makes 1,000
// blocks of 100 bytes, reports every tenth as standing for ten, and frees half of them.
#define _SDT_HAS_SEMAPHORES 1 // NOLINT: the header's own name
#include "workload.h"

#include <stdio.h>
#include <sys/sdt.h>

__attribute__((section(".probes"))) volatile unsigned short otel_memory_alloc_semaphore,
    otel_memory_free_semaphore, heapsnoop_claim_semaphore;

static volatile size_t size = 100;

FRAME static void fill(void)
{
    for (int i = 0; i < 1000; i++) {
        size_t bytes = size;
        void *block = keep(malloc(bytes));
        if (i % 10 == 0 && otel_memory_alloc_semaphore)
            DTRACE_PROBE3(otel_memory, alloc, block, bytes, 10 * bytes);
        if (i % 20 == 0 && otel_memory_free_semaphore)
            DTRACE_PROBE1(otel_memory, free, block);
        if (i % 20 < 10)
            free(block);
    }
}

int main(void)
{
    char line[16];

    for (puts("ready 0"); !fflush(stdout) && fgets(line, sizeof(line), stdin);) {
        fill();
        DTRACE_PROBE1(heapsnoop, claim, size); // which does not make it our sampler
        printf("%d\n", otel_memory_alloc_semaphore);
    }
    return 0;
}
