// How much memory a process has, in bytes.
#pragma once

#include <stdint.h>

struct footprint {
    int64_t anonymous, shared, page_tables; // `shared` is tmpfs and shared memory that it maps
};

// False if it has gone, or has no memory left.
bool footprint_read(int pid, struct footprint *footprint);
// The same with each page divided among those that map it. The kernel walks the page tables for
// this, at some milliseconds a gigabyte.
bool footprint_read_shares(int pid, struct footprint *whole, struct footprint *shares);
