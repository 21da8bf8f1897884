#include "patch/space.h"

#include "base/clock.h"
#include "base/nofile.h"
#include "base/scope.h"
#include "base/urgency.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>

#define MAX_LOADED_OBJECTS 4096
#define SWAP_ATTEMPTS 200
#define SWAP_RETRY_US 50
// How much longer than the quickest look at a word another may take, and still be fresh.
#define STALE_FACTOR 3

int space_open(int pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/mem", pid);
    return open(path, O_RDWR | O_CLOEXEC);
}

const char *space_obstacle(int pid)
{
    if (!nofile_suffices(nullptr))
        return NOFILE_RAN_OUT;
    auto_fd memory = space_open(pid);
    return memory < 0 && (errno == EACCES || errno == EPERM)
               ? "heapsnoop may not open its memory; grant CAP_DAC_OVERRIDE, and lift any AppArmor "
                 "or SELinux profile"
               : nullptr;
}

bool space_read(int memory, uint64_t address, void *buffer, size_t size)
{
    return pread(memory, buffer, size, (off_t)address) == (ssize_t)size;
}

bool space_write(int memory, uint64_t address, const void *buffer, size_t size)
{
    return pwrite(memory, buffer, size, (off_t)address) == (ssize_t)size;
}

uint64_t space_word(int memory, uint64_t address)
{
    uint64_t word;
    return space_read(memory, address, &word, sizeof(word)) ? word : 0;
}

GArray *space_link_map(int memory, uint64_t debug)
{
    GArray *biases = g_array_new(false, false, sizeof(uint64_t));
    uint64_t entry = debug ? space_word(memory, debug + offsetof(struct r_debug, r_map)) : 0;
    struct link_map object;

    for (; entry && biases->len < MAX_LOADED_OBJECTS &&
           space_read(memory, entry, &object, sizeof(object));
         entry = (uintptr_t)object.l_next)
        g_array_append_val(biases, object.l_addr);
    return biases;
}

static bool holds(int memory, uint64_t address, uint64_t value)
{
    return address % sizeof(value) == 0 && space_word(memory, address) == value;
}

bool space_swap(int memory, uint64_t address, uint64_t old, uint64_t new)
{
    return holds(memory, address, old) && space_write(memory, address, &new, sizeof(new));
}

// The loader announces an unloading before it unmaps anything. To put other memory under our write
// it would have to unmap and map again, which takes many times as long as the look that we make.
bool space_swap_unloadable(int memory, uint64_t loader_state, uint64_t address, uint64_t old,
                           uint64_t new)
{
    URGENT;
    int64_t quickest = 0;

    for (int attempt = 0; attempt < SWAP_ATTEMPTS; attempt++) {
        int64_t start = clock_now();
        int state = RT_CONSISTENT;
        if (!holds(memory, address, old) ||
            (loader_state && !space_read(memory, loader_state, &state, sizeof(state))))
            return false;
        int64_t took = clock_now() - start;
        if (state != RT_DELETE && took < STALE_FACTOR * quickest)
            return space_write(memory, address, &new, sizeof(new));
        quickest = quickest ? MIN(quickest, took) : took;
        if (state == RT_DELETE)
            g_usleep(SWAP_RETRY_US);
    }
    return false;
}
