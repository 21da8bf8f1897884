#include "trace/payer.h"

#include "base/scope.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define FRAME_NUMBER ((1ULL << 55) - 1)

static uint64_t read_entry(int table, uint64_t index)
{
    uint64_t entry = 0;
    ssize_t length = pread(table, &entry, sizeof(entry), (off_t)(index * sizeof(entry)));
    return length == sizeof(entry) ? entry : 0;
}

static uint64_t frame_at(const void *page)
{
    auto_fd pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    return read_entry(pagemap, (uintptr_t)page / getpagesize()) & FRAME_NUMBER;
}

// What BPF's page numbers exceed frame numbers by, from a page of our own; or 0.
static uint64_t measure_bias(Memcg *memcg)
{
    auto_fd fd = memfd_create("", MFD_CLOEXEC);
    void *page = fd < 0 || ftruncate(fd, 1)
                     ? MAP_FAILED
                     : mmap(nullptr, 1, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);

    if (page == MAP_FAILED)
        return 0;
    uint64_t frame = frame_at(page), number = memcg_sample_pages(memcg, fd, 0).numbers[0];
    bool has_stayed = frame && number && frame_at(page) == frame;
    munmap(page, 1);
    return has_stayed ? number - frame : 0;
}

struct payment payer_sample(int handle, void *context)
{
    static uint64_t bias; // which lasts until the next boot
    const struct payer *payer = context;
    auto_fd owners = open("/proc/kpagecgroup", O_RDONLY | O_CLOEXEC);
    struct payment payment = {};
    struct stat status;

    if (!payer->memcg || owners < 0 || fstat(handle, &status) ||
        !(bias = bias ?: measure_bias(payer->memcg)))
        return payment;
    struct page_sample sample =
        memcg_sample_pages(payer->memcg, handle, status.st_size / getpagesize());
    for (int i = 0; i < SAMPLED_PAGES; i++) {
        uint64_t cgroup = sample.numbers[i] ? read_entry(owners, sample.numbers[i] - bias) : 0;
        payment.sampled += cgroup != 0;
        payment.paid += g_hash_table_contains(payer->cgroups, GSIZE_TO_POINTER(cgroup));
    }
    return payment;
}
