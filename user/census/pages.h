// Which of a target's pages are there, what each is used for, and marks on addresses in them.
#pragma once

#include "proc/mappings.h"

#define PAGE_BITS 12
#define PAGE_BYTES (1ULL << PAGE_BITS)
#define REGION_BITS 21
#define REGION_BYTES (1ULL << REGION_BITS)
#define REGION_PAGES (REGION_BYTES / PAGE_BYTES)
#define GRAIN 16 // no two blocks or objects start closer
#define ADDRESS_LIMIT (1ULL << 47)
#define RECENT_REGIONS 4096

#define ROUND_UP(value, unit) (((value) + (unit) - 1) & ~(uint64_t)((unit) - 1))
#define ROUND_DOWN(value, unit) ((value) & ~(uint64_t)((unit) - 1))

enum page_state {
    PAGE_UNTOUCHED,
    PAGE_SWAPPED,
    PAGE_BORROWED, // a file's, or the page of zeros
    // These make up the anonymous RSS.
    PAGE_SHARED, // since a fork
    PAGE_OWN,
};

enum page_use {
    USE_UNKNOWN,
    USE_STATIC,
    USE_MALLOC,
    USE_COUNTED, // in a total, and with no blocks in it
    USE_POOL,    // plus the size of its blocks, in grains
};

enum mark {
    MARK_LOOSE,   // a live block that is no object
    MARK_OWNED,   // one whose owner is known for certain, or that is free after all
    MARK_ADOPTED, // one that an object of unknown layout points at
    MARK_BOXED,   // a number that only one reference keeps
    MARK_SEEN,
    MARK_GUESSED,
    MARK_COUNT,
};

struct region {
    bool is_empty; // nothing in it is present, and nothing is noted
    uint8_t states[REGION_PAGES], uses[REGION_PAGES];
    uint64_t *marks[MARK_COUNT];
};

// Returns false to give up.
typedef bool (*pages_pulse)(void *data);

typedef struct pages {
    GArray *mappings;
    uint64_t anonymous, swapped;
    int pagemap;
    uint64_t zero_frame;
    GHashTable *regions;
    struct region empty;
    struct {
        uint64_t key;
        struct region *region;
    } recent[RECENT_REGIONS];
    // A target can make its structures overlap or loop, so all work is paid for from an allowance.
    int64_t until_pulse, allowance;
    bool is_spent, is_cancelled;
    pages_pulse pulse;
    void *pulse_data;
} Pages;

Pages *pages_open(int pid, GError **error);
void pages_free(Pages *pages);

// Reads the mappings and the states of pages again. Totals, uses and marks stay.
void pages_refresh(Pages *pages, int pid);

// Asks the kernel afresh, since the process may have forked.
bool pages_are_still_own(const Pages *pages, uint64_t address, size_t count);

struct region *pages_load(Pages *pages, uint64_t address);
bool pages_renew(Pages *pages);

// Pays for work on so many bytes. False once no more is to be done.
static inline bool pages_spend(Pages *pages, uint64_t bytes)
{
    return (pages->until_pulse -= (int64_t)bytes) > 0 || pages_renew(pages);
}

static inline struct region *pages_region(Pages *pages, uint64_t address)
{
    uint64_t key = (address >> REGION_BITS) + 1;
    return pages->recent[key % RECENT_REGIONS].key == key
               ? pages->recent[key % RECENT_REGIONS].region
               : pages_load(pages, address);
}

static inline enum page_state pages_state(Pages *pages, uint64_t address)
{
    return pages_region(pages, address)->states[address / PAGE_BYTES % REGION_PAGES];
}

static inline unsigned pages_use(Pages *pages, uint64_t address)
{
    return pages_region(pages, address)->uses[address / PAGE_BYTES % REGION_PAGES];
}

static inline bool pages_is_marked(Pages *pages, uint64_t address, enum mark mark)
{
    const uint64_t *bits = pages_region(pages, address)->marks[mark];
    uint64_t grain = address % REGION_BYTES / GRAIN;
    return bits && bits[grain / 64] >> grain % 64 & 1;
}

// False if it had the mark, or if nothing can be there.
static inline bool pages_mark(Pages *pages, uint64_t address, enum mark mark)
{
    struct region *region = pages_region(pages, address);
    uint64_t grain = address % REGION_BYTES / GRAIN, bit = 1ULL << grain % 64;

    if (G_UNLIKELY(!region->marks[mark])) {
        if (region->is_empty)
            return false;
        region->marks[mark] = g_malloc0(REGION_BYTES / GRAIN / 8);
    }
    uint64_t *word = &region->marks[mark][grain / 64], before = *word;
    *word |= bit;
    return !(before & bit);
}

// The marks of an address and of the 63 grains after it, as far as its region goes.
static inline uint64_t pages_marks_from(Pages *pages, uint64_t address, enum mark mark)
{
    const uint64_t *bits = pages_region(pages, address)->marks[mark];
    uint64_t grain = address % REGION_BYTES / GRAIN, word = grain / 64;

    if (!bits)
        return 0;
    uint64_t next = word + 1 < REGION_BYTES / GRAIN / 64 ? bits[word + 1] : 0;
    return (uint64_t)(((unsigned __int128)next << 64 | bits[word]) >> grain % 64);
}

void pages_unmark_all(Pages *pages, enum mark mark);

uint64_t pages_resident_slowly(Pages *pages, uint64_t start, uint64_t size);

// How much of a range is in the anonymous RSS.
static inline uint64_t pages_resident(Pages *pages, uint64_t start, uint64_t size)
{
    if (size > PAGE_BYTES - start % PAGE_BYTES)
        return pages_resident_slowly(pages, start, size);
    return pages_state(pages, start) >= PAGE_SHARED ? size : 0;
}

// Gives a use to the pages of a range that have none, and returns how many bytes of them are
// resident.
uint64_t pages_claim(Pages *pages, uint64_t start, uint64_t size, unsigned use);
// The first page from `start` that is resident, and a pool's or of no known use; else `end`.
uint64_t pages_next_to_sweep(Pages *pages, uint64_t start, uint64_t end);
// Where the run of private, writable mappings with no file ends that holds the address; else 0.
uint64_t pages_span_end(const Pages *pages, uint64_t address);
