// A perf map, which must give the same names whether it is read at once or while it is written.
#include "tests/fuzz/fuzz.h"

#include "symbol/perf_map.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    PerfMap *at_once = perf_map_new(), *by_halves = perf_map_new();
    auto_fd fd = as_file(data, size / 2);

    perf_map_update(by_halves, fd);
    append(fd, data + size / 2, size - size / 2);
    perf_map_update(by_halves, fd);
    perf_map_update(at_once, fd);
    for (uint64_t address = 0; address < 256; address++) {
        uint64_t one = 0, other = 0;
        const char *name = perf_map_find(at_once, address, &one);
        g_assert_cmpstr(name, ==, perf_map_find(by_halves, address, &other));
        g_assert(one == other && one <= address);
    }
    perf_map_free(at_once);
    perf_map_free(by_halves);
    return 0;
}
