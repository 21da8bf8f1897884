#include "profile/cause.h"

#include "base/scope.h"

#define SPIKE_SECONDS 1.0
// Shares of what the cgroup holds
#define SPIKE_SHARE 0.25
#define DECISIVE_GROWTH 0.2
#define NOTABLE_GROWTH 0.002
#define SECOND_SHARE 0.25
// Of a process's anonymous memory
#define FRAGMENTED_SHARE 0.5
#define STALE_GROWTH 1.02
// Of a limit
#define FILLED 0.5
#define AT_LIMIT 0.9
#define SHARED_GROWTH 0.1

const char *const blame_names[BLAME_COUNT] = {
    "none",    "heap",   "heap_growth", "spike",        "fragmentation", "tmpfs", "kernel_caches",
    "sockets", "kernel", "hugetlb",     "pinned_cache", "neighbours",    "host",  "empty"};

static const enum kind suspects[] = {KIND_ANONYMOUS, KIND_TMPFS, KIND_KERNEL, KIND_HUGETLB};

static int64_t size_of(const Account *account, enum kind kind)
{
    return charge_of_kind(&account->standing.charge, kind);
}

// At its limit, what grows does so only in swap. The kernel does not say whose pages those are.
static int64_t swap_of(const Account *account, const struct charge *charge, enum kind kind)
{
    bool is_of_tmpfs = size_of(account, KIND_TMPFS) > size_of(account, KIND_ANONYMOUS);
    return kind == (is_of_tmpfs ? KIND_TMPFS : KIND_ANONYMOUS) ? MAX(charge->of[CHARGE_SWAP], 0)
                                                               : 0;
}

static int64_t whole_of(const Account *account, const struct charge *charge, enum kind kind)
{
    return charge_of_kind(charge, kind) + swap_of(account, charge, kind);
}

static int64_t whole_size(const Account *account, enum kind kind)
{
    return whole_of(account, &account->standing.charge, kind);
}

static int64_t whole_growth(const Account *account, enum kind kind)
{
    const struct moment *first = account->history->len ? (void *)account->history->data : nullptr;
    return first ? whole_size(account, kind) - whole_of(account, &first->charge, kind) : 0;
}

static enum kind most(const Account *account, int64_t (*measure)(const Account *, enum kind),
                      enum kind except)
{
    enum kind best = KIND_COUNT;

    for (size_t i = 0; i < G_N_ELEMENTS(suspects); i++)
        if (suspects[i] != except &&
            (best == KIND_COUNT || measure(account, suspects[i]) > measure(account, best)))
            best = suspects[i];
    return best;
}

static bool exceeds(const Account *account, int64_t bytes, double share)
{
    return bytes > 4 * CHARGE_NOISE &&
           (double)bytes >= share * (double)charge_held(&account->standing.charge);
}

// The growth since `age` seconds ago, and how long it took if the quiet time before it is left out.
static void measure_growth(const Account *account, double age, struct cause *cause)
{
    int64_t now = whole_size(account, cause->kind), base = 0;

    array_each(struct moment, moment, account->history) {
        int64_t bytes = whole_of(account, &moment->charge, cause->kind);
        if (moment->age >= age || (void *)moment == account->history->data)
            base = bytes;
        if (bytes <= base + MAX(now - base, 0) / 50) {
            cause->growth = now - bytes;
            cause->seconds = moment->age;
        }
    }
}

static const struct occupant *find_occupant(const Account *account, int64_t growth)
{
    const struct occupant *grower = nullptr;

    array_each(struct occupant, occupant, account->occupants)
        if (!grower || occupant->growth > grower->growth)
            grower = occupant;
    return !grower || (growth && grower->growth >= growth / 2)
               ? grower
               : &g_array_index(account->occupants, struct occupant, 0);
}

// A leak first refills what was free, so a process that has grown since its census has less.
static bool is_fragmented(const Account *account, const struct occupant *occupant)
{
    return occupant && occupant->census &&
           exceeds(account, occupant_kept(occupant), DECISIVE_GROWTH) &&
           (double)occupant_kept(occupant) >= FRAGMENTED_SHARE * (double)occupant->anonymous_rss &&
           (double)occupant->anonymous_rss <= (double)occupant->census->anonymous * STALE_GROWTH;
}

static enum blame blame_heap(const Account *account, struct cause *cause)
{
    struct cause sudden = *cause;

    // Growth that is merely fast throughout is no spike.
    measure_growth(account, SPIKE_SECONDS, &sudden);
    if (account->occasion == OCCASION_KILL && exceeds(account, sudden.growth, SPIKE_SHARE) &&
        (sudden.growth >= cause->growth * 3 / 4 ||
         (cause->seconds > 10 * SPIKE_SECONDS && sudden.seconds < 1.5 * SPIKE_SECONDS))) {
        *cause = sudden;
        return BLAME_SPIKE;
    }
    if (is_fragmented(account, cause->occupant))
        return BLAME_FRAGMENTATION;
    return cause->growth ? BLAME_HEAP_GROWTH : BLAME_HEAP;
}

static enum blame blame_kernel(const struct charge *charge)
{
    int64_t half = charge_of_kind(charge, KIND_KERNEL) / 2;

    return charge_of_part(charge, PART_RECLAIMABLE_SLAB) > half ? BLAME_KERNEL_CACHES
           : charge_of_part(charge, PART_SOCKETS) > half        ? BLAME_SOCKETS
                                                                : BLAME_KERNEL;
}

// BLAME_COUNT if the cause is one of the suspects.
static enum blame blame_elsewhere(const Account *account, const struct cause *cause)
{
    const struct standing *standing = &account->standing;
    int64_t held = charge_held(&standing->charge);
    bool is_killed = account->occasion == OCCASION_KILL;
    // Reading files takes some kernel memory too.
    bool grows = cause->growth && cause->kind != KIND_KERNEL;
    int64_t cache = size_of(account, KIND_PAGE_CACHE);
    int64_t droppable = charge_reclaimable(&standing->charge, KIND_PAGE_CACHE);

    if (account->occasion == OCCASION_END && standing->charge.of[CHARGE_USAGE] < 4 * CHARGE_NOISE)
        return BLAME_EMPTY;
    if (is_killed && !account->was_at_limit)
        return BLAME_HOST;
    if (standing->limit_cgroup && (is_killed || standing_fill(standing) >= AT_LIMIT) &&
        !(grows && (double)cause->growth >= SHARED_GROWTH * (double)standing->limit_held) &&
        held < standing->limit_held / 4)
        return BLAME_NEIGHBOURS;
    // The kernel drops all that it can before it kills.
    if ((is_killed ? cache : cache - droppable) > standing->charge.of[CHARGE_USAGE] / 2)
        return BLAME_PINNED_CACHE;
    if (account->occasion == OCCASION_END && !grows && standing_fill(standing) < FILLED &&
        droppable > held)
        return BLAME_NONE;
    return BLAME_COUNT;
}

struct cause account_cause(const Account *account)
{
    enum kind grower = most(account, whole_growth, KIND_COUNT);
    struct cause cause = {.kind = exceeds(account, whole_growth(account, grower), DECISIVE_GROWTH)
                                      ? grower
                                      : most(account, whole_size, KIND_COUNT)};

    cause.swapped = swap_of(account, &account->standing.charge, cause.kind);
    cause.second = most(account, size_of, cause.kind);
    if (!exceeds(account, size_of(account, cause.second), SECOND_SHARE))
        cause.second = KIND_COUNT;
    measure_growth(account, G_MAXDOUBLE, &cause);
    if (!exceeds(account, cause.growth, NOTABLE_GROWTH))
        cause.growth = 0;
    cause.occupant = find_occupant(account, cause.kind == KIND_ANONYMOUS ? cause.growth : 0);

    cause.blame = blame_elsewhere(account, &cause);
    if (cause.blame == BLAME_NONE || cause.blame == BLAME_PINNED_CACHE)
        cause.kind = KIND_PAGE_CACHE;
    if (cause.blame == BLAME_COUNT)
        cause.blame = cause.kind == KIND_ANONYMOUS ? blame_heap(account, &cause)
                      : cause.kind == KIND_KERNEL  ? blame_kernel(&account->standing.charge)
                      : cause.kind == KIND_TMPFS   ? BLAME_TMPFS
                                                   : BLAME_HUGETLB;
    return cause;
}
