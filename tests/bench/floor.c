// The least that a probe can cost: an empty program on malloc's first emulated instruction.
// Usage: floor PID FILE OFFSET. It stays attached until its input ends.
#include "kernel/features.h"
#include "kernel/uprobes.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    bool multi = features_have_multi_links();
    uint64_t offset = strtoull(argv[3], nullptr, 10), cookie = 0;
    struct uprobe_request request = {open(argv[2], O_RDONLY), &offset, &cookie, 1,
                                     .pid = (int)strtol(argv[1], nullptr, 10)};

    if (!uprobes_attach(uprobes_open(features_empty_program(multi), multi), &request, nullptr))
        return 1;
    puts("ready 0");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return 0;
}
