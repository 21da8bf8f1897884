// A piece of memory that an allocator has handed out.
#pragma once

#include <stdint.h>

// A larger block is more likely a buffer, with stale pointers in its unused part, than a node.
#define MAX_NODE_BYTES 1024

enum home {
    HOME_POOL,
    HOME_MALLOC,
    HOME_ELSEWHERE, // an allocator whose heap is not walked
    HOME_STATIC,
};

struct heap_block {
    uint64_t address;
    uint64_t usable;
    uint32_t overhead; // the allocator's own, which lies before the address
    enum home home;
};

// `copy` holds the whole block, with room to read past both ends; or it is null.
typedef void (*block_visitor)(void *data, const struct heap_block *block, const uint8_t *copy);
