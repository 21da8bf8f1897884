// A small cache before a slower lookup, for keys that recur millions of times, as frames do.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define MEMO_BITS 10

// Empty if zeroed.
struct memo {
    struct memo_slot {
        uint64_t key;
        void *value;
    } slots[1 << MEMO_BITS];
};

// Where the key's value is kept. That is null until the caller sets it, or once it is displaced.
static inline void **memo_place(struct memo *memo, uint64_t key)
{
    struct memo_slot *slot = &memo->slots[key * 0x9e3779b97f4a7c15 >> (64 - MEMO_BITS)];

    if (slot->key != key)
        *slot = (struct memo_slot){key, nullptr};
    return &slot->value;
}
