// A file's length costs its maker nothing, so what we spend on a file goes by the bytes it holds.
#pragma once

#include <stdint.h>

// Its length less its holes, with a little to spare. Counting stops at 2 GiB.
uint64_t substance_of(int fd);
