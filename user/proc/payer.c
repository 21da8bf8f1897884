#include "proc/payer.h"

#include "base/scope.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define SAMPLES 16
#define FRAME_NUMBER ((1ULL << 55) - 1)

static uint64_t read_entry(int table, uint64_t index)
{
    uint64_t entry = 0;
    ssize_t length = pread(table, &entry, sizeof(entry), (off_t)(index * sizeof(entry)));
    return length == sizeof(entry) ? entry : 0;
}

// Unlike a read through the mapping, this raises no SIGBUS if the file has shrunk.
static bool map_in(void *page, bool must_be_resident)
{
    unsigned char resident = 0;
    return (!must_be_resident || (!mincore(page, 1, &resident) && resident & 1)) &&
           !madvise(page, 1, MADV_POPULATE_READ);
}

struct payment payer_sample(int fd, GHashTable *cgroups)
{
    auto_fd owners = open("/proc/kpagecgroup", O_RDONLY | O_CLOEXEC);
    auto_fd pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    struct payment payment = {0};
    struct stat status;

    if (owners < 0 || fstat(fd, &status))
        return payment;
    // A hole must not be filled. What fallocate() has reserved passes for one until it is written.
    bool is_reserved = status.st_blocks * S_BLKSIZE >= status.st_size;
    for (int i = 0; i < SAMPLES; i++) {
        off_t wanted = status.st_size / SAMPLES * i, data = lseek(fd, wanted, SEEK_DATA);
        if (data < 0 && !is_reserved)
            break;
        off_t offset = (data < 0 ? wanted : data) / getpagesize() * getpagesize();
        void *page = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, offset);
        if (page == MAP_FAILED)
            break;
        uint64_t frame = map_in(page, data >= 0)
                             ? read_entry(pagemap, (uintptr_t)page / getpagesize()) & FRAME_NUMBER
                             : 0;
        uint64_t cgroup = frame ? read_entry(owners, frame) : 0;
        payment.sampled += cgroup != 0;
        payment.paid += g_hash_table_contains(cgroups, GSIZE_TO_POINTER(cgroup));
        munmap(page, 1);
    }
    return payment;
}
