// What the fuzz targets share. Each aborts if a result breaks its contract.
#pragma once

#include "base/scope.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void append(int fd, const void *data, size_t size)
{
    ssize_t written = write(fd, data, size);
    g_assert(written == (ssize_t)size);
}

static inline int as_file(const void *data, size_t size)
{
    int fd = memfd_create("input", MFD_CLOEXEC);
    append(fd, data, size);
    return fd;
}
