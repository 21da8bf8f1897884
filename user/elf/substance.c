#include "elf/substance.h"

#include <unistd.h>

#define SPARE (4 << 20) // for the runs of zeros that a copy may have turned into holes
#define MOST (2ULL << 30)

// Not from st_blocks, which is smaller on a file system that compresses.
uint64_t substance_of(int fd)
{
    uint64_t bytes = SPARE;

    for (off_t start, end = 0; bytes < MOST && (start = lseek(fd, end, SEEK_DATA)) >= end &&
                               (end = lseek(fd, start, SEEK_HOLE)) > start;)
        bytes += end - start;
    return bytes;
}
