#include "profile/standing.h"

#include "base/scope.h"

#include <math.h>

const char *const kind_names[KIND_COUNT] = {"anonymous", "tmpfs",       "page_cache", "kernel",
                                            "hugetlb",   "unexplained", "swap"};
const char *const part_names[PART_COUNT] = {"reclaimable_slab", "unreclaimable_slab", "page_tables",
                                            "sockets", "other"};

static int64_t known(const struct charge *charge, enum charge_item item)
{
    return MAX(charge->of[item], 0);
}

int64_t charge_of_kind(const struct charge *charge, enum kind kind)
{
    int64_t rest = charge->of[CHARGE_USAGE];

    switch (kind) {
    case KIND_ANONYMOUS:
        return charge->of[CHARGE_ANON];
    case KIND_TMPFS:
        return charge->of[CHARGE_SHMEM];
    case KIND_PAGE_CACHE:
        return MAX(charge->of[CHARGE_FILE] - known(charge, CHARGE_SHMEM), 0);
    case KIND_KERNEL:
        return charge->of[CHARGE_KERNEL] + known(charge, CHARGE_SOCKETS);
    case KIND_HUGETLB:
        return charge->of[CHARGE_HUGETLB];
    case KIND_SWAP:
        return charge->of[CHARGE_SWAP];
    default:
        for (enum kind other = 0; other < KIND_UNEXPLAINED; other++) {
            int64_t bytes = charge_of_kind(charge, other);
            rest -= MAX(bytes, 0);
        }
        return rest;
    }
}

bool charge_has_kind(const struct charge *charge, enum kind kind)
{
    return kind == KIND_UNEXPLAINED || charge_of_kind(charge, kind) >= (kind == KIND_HUGETLB);
}

int64_t charge_of_part(const struct charge *charge, enum kernel_part part)
{
    static const enum charge_item items[] = {CHARGE_SLAB_RECLAIMABLE, CHARGE_SLAB_UNRECLAIMABLE,
                                             CHARGE_PAGE_TABLES, CHARGE_SOCKETS};
    int64_t rest = charge_of_kind(charge, KIND_KERNEL);

    if (part != PART_OTHER)
        return charge->of[items[part]];
    for (size_t i = 0; i < G_N_ELEMENTS(items); i++)
        rest -= known(charge, items[i]);
    return MAX(rest, 0);
}

static int64_t droppable(const struct charge *charge)
{
    return known(charge, CHARGE_ACTIVE_FILE) + known(charge, CHARGE_INACTIVE_FILE);
}

int64_t charge_reclaimable(const struct charge *charge, enum kind kind)
{
    int64_t bytes = charge_of_kind(charge, kind), cache = charge_of_kind(charge, KIND_PAGE_CACHE);

    switch (kind) {
    case KIND_ANONYMOUS: // MADV_FREE moves pages to the lists of the page cache
        return CLAMP(droppable(charge) - cache, 0, bytes);
    case KIND_PAGE_CACHE: // mlock() takes them off
        return MIN(droppable(charge), bytes);
    case KIND_KERNEL:
        return MIN(charge->of[CHARGE_SLAB_RECLAIMABLE], bytes);
    case KIND_TMPFS:
    case KIND_HUGETLB:
        return 0;
    default:
        return UNCOUNTED;
    }
}

int64_t charge_working_set(const struct charge *charge)
{
    return MAX(charge->of[CHARGE_USAGE] - known(charge, CHARGE_INACTIVE_FILE), 0);
}

int64_t charge_held(const struct charge *charge)
{
    int64_t held = charge->of[CHARGE_USAGE] - droppable(charge);
    return MAX(held, 0);
}

double standing_fill(const struct standing *standing)
{
    return standing->limit ? fmin((double)standing->limit_held / (double)standing->limit, 1) : 0;
}

int standing_order(const void *left, const void *right)
{
    const struct standing *a = left, *b = right;

    // fmin() and fmax() pass over a NAN.
    return COMPARE(fmin(a->seconds_to_limit, INFINITY), fmin(b->seconds_to_limit, INFINITY))
               ?: COMPARE(standing_fill(b), standing_fill(a))
               ?: COMPARE(fmax(b->growth, 0), fmax(a->growth, 0))
               ?: COMPARE(charge_held(&b->charge), charge_held(&a->charge));
}
