// How full a container, a service or another cgroup is, and how fast it fills.
#pragma once

#include "include/charge.h"

#include <glib.h>
#include <stdint.h>

// The kernel charges in batches of 64 pages, so a smaller change says nothing.
#define CHARGE_NOISE (256 << 10)

// Those before KIND_SWAP add up to the usage.
enum kind {
    KIND_ANONYMOUS,
    KIND_TMPFS,
    KIND_PAGE_CACHE,
    KIND_KERNEL,
    KIND_HUGETLB,
    KIND_UNEXPLAINED,
    KIND_SWAP,
    KIND_COUNT,
};

enum kernel_part {
    PART_RECLAIMABLE_SLAB,
    PART_UNRECLAIMABLE_SLAB,
    PART_PAGE_TABLES,
    PART_SOCKETS,
    PART_OTHER,
    PART_COUNT,
};

extern const char *const kind_names[KIND_COUNT], *const part_names[PART_COUNT];

// Each is UNCOUNTED where the kernel does not say, but for KIND_UNEXPLAINED, which can be negative.
int64_t charge_of_kind(const struct charge *charge, enum kind kind);
int64_t charge_of_part(const struct charge *charge, enum kernel_part part);
// What the kernel can take back with no swap.
int64_t charge_reclaimable(const struct charge *charge, enum kind kind);
bool charge_has_kind(const struct charge *charge, enum kind kind);
// The usage less the inactive page cache, as the kubelet has it.
int64_t charge_working_set(const struct charge *charge);
// The usage less all page cache that can be dropped. It is this that leads to a kill.
int64_t charge_held(const struct charge *charge);

// Its strings are printable, and are borrowed.
struct standing {
    const char *name, *runtime; // null if it is no container or service
    const char *cgroup;
    struct charge charge;
    // Of the limit that it reaches first, which may be an ancestor's
    int64_t limit;            // 0 if there is none
    int64_t limit_held;       // by all that share it
    const char *limit_cgroup; // null if it is its own
    double seconds_to_limit;  // NAN if it is not on its way there
    double growth;            // of what it holds, in bytes a minute; or NAN
    double pressure_pct;      // or NAN
    int64_t oom_kills;        // or UNCOUNTED
};

// From 0 to 1; 0 with no limit.
double standing_fill(const struct standing *standing);
// For struct standings: the soonest at its limit first, then the fullest, then by growth and size.
int standing_order(const void *left, const void *right);
