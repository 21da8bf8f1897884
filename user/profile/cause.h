// Picks from an account what is to blame.
#pragma once

#include "profile/account.h"

enum blame {
    BLAME_NONE, // it is mostly page cache
    BLAME_HEAP,
    BLAME_HEAP_GROWTH,
    BLAME_SPIKE,
    BLAME_FRAGMENTATION,
    BLAME_TMPFS,
    BLAME_KERNEL_CACHES,
    BLAME_SOCKETS,
    BLAME_KERNEL,
    BLAME_HUGETLB,
    BLAME_PINNED_CACHE,
    BLAME_NEIGHBOURS,
    BLAME_HOST,
    BLAME_EMPTY,
    BLAME_COUNT,
};

extern const char *const blame_names[BLAME_COUNT];

struct cause {
    enum blame blame;
    enum kind kind;
    enum kind second; // another that holds much, or KIND_COUNT
    int64_t swapped;  // of the kind, beside its charge
    int64_t growth;   // of the kind, in so many seconds; 0 if it is steady
    double seconds;
    const struct occupant *occupant; // that answers most for the anonymous memory, or null
};

struct cause account_cause(const Account *account);
