#include "census/pages.h"

#include "base/scope.h"
#include "proc/process.h"

#include <errno.h>
#include <sys/mman.h>

// Of an entry in /proc/PID/pagemap
#define IS_PRESENT (1ULL << 63)
#define IS_SWAPPED (1ULL << 62)
#define IS_FILE (1ULL << 61)
#define IS_EXCLUSIVE (1ULL << 56)
#define FRAME_MASK ((1ULL << 55) - 1)

#define PULSE_BYTES (4 << 20)
#define LEAST_ALLOWANCE (1LL << 30)
#define ALLOWANCE_PER_BYTE 64
#define MAX_SPAN_MAPPINGS 4096

static void free_region(void *data)
{
    struct region *region = data;

    if (region->is_empty)
        return;
    for (enum mark mark = 0; mark < MARK_COUNT; mark++)
        g_free(region->marks[mark]);
    g_free(region);
}

// Those that cannot be read stay as they were.
static void read_entries(int pagemap, uint64_t address, uint64_t *entries, size_t count)
{
    (void)!pread(pagemap, entries, count * sizeof(*entries),
                 (off_t)(address / PAGE_BYTES * sizeof(*entries)));
}

// Memory that has only been read is present, but is all one page that counts in no RSS.
static uint64_t find_zero_frame(void)
{
    auto_fd pagemap = proc_open(getpid(), "pagemap");
    volatile char *page = mmap(nullptr, PAGE_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t entry = 0;

    if (page == MAP_FAILED)
        return 0;
    (void)*page;
    read_entries(pagemap, (uintptr_t)page, &entry, 1);
    munmap((void *)page, PAGE_BYTES);
    return entry & FRAME_MASK;
}

Pages *pages_open(int pid, GError **error)
{
    g_autoptr(GArray) mappings = mappings_read(pid, error);
    int pagemap = mappings ? proc_open(pid, "pagemap") : -1;

    if (pagemap < 0) {
        if (mappings)
            (void)fail(error,
                       "cannot read /proc/%d/pagemap: %s; it takes root, a running process and "
                       "CONFIG_PROC_PAGE_MONITOR",
                       pid, g_strerror(errno));
        return nullptr;
    }

    Pages *pages = g_new0(Pages, 1);
    pages->mappings = g_steal_pointer(&mappings);
    pages->pagemap = pagemap;
    pages->zero_frame = find_zero_frame();
    pages->regions = g_hash_table_new_full(nullptr, nullptr, nullptr, free_region);
    pages->empty.is_empty = true;
    array_each(struct mapping, mapping, pages->mappings) {
        pages->anonymous += mapping->anonymous;
        pages->swapped += mapping->is_shared ? 0 : mapping->swapped;
    }
    pages->allowance =
        LEAST_ALLOWANCE + ALLOWANCE_PER_BYTE * (int64_t)(pages->anonymous + pages->swapped);
    return pages;
}

void pages_free(Pages *pages)
{
    if (!pages)
        return;
    g_hash_table_unref(pages->regions);
    g_array_unref(pages->mappings);
    close(pages->pagemap);
    g_free(pages);
}

bool pages_renew(Pages *pages)
{
    if (!pages->is_spent) {
        pages->allowance -= PULSE_BYTES - pages->until_pulse;
        pages->is_cancelled = pages->pulse && !pages->pulse(pages->pulse_data);
        pages->is_spent = pages->is_cancelled || pages->allowance < 0;
    }
    pages->until_pulse = pages->is_spent ? 0 : PULSE_BYTES;
    return !pages->is_spent;
}

static enum page_state state_of(const Pages *pages, uint64_t entry)
{
    if (!(entry & IS_PRESENT))
        return entry & IS_SWAPPED ? PAGE_SWAPPED : PAGE_UNTOUCHED;
    if (entry & IS_FILE || (pages->zero_frame && (entry & FRAME_MASK) == pages->zero_frame))
        return PAGE_BORROWED;
    return entry & IS_EXCLUSIVE ? PAGE_OWN : PAGE_SHARED;
}

static struct region *read_region(Pages *pages, uint64_t start)
{
    uint64_t entries[REGION_PAGES] = {}, any = 0;

    read_entries(pages->pagemap, start, entries, REGION_PAGES);
    for (size_t i = 0; i < REGION_PAGES; i++)
        any |= entries[i];
    if (!(any & (IS_PRESENT | IS_SWAPPED)))
        return &pages->empty;

    struct region *region = g_new0(struct region, 1);
    for (size_t i = 0; i < REGION_PAGES; i++)
        region->states[i] = state_of(pages, entries[i]);
    return region;
}

bool pages_are_still_own(const Pages *pages, uint64_t address, size_t count)
{
    g_autofree uint64_t *entries = g_new0(uint64_t, count);

    read_entries(pages->pagemap, address, entries, count);
    while (count && state_of(pages, entries[count - 1]) == PAGE_OWN)
        count--;
    return !count;
}

struct region *pages_load(Pages *pages, uint64_t address)
{
    uint64_t key = (address >> REGION_BITS) + 1, start = ROUND_DOWN(address, REGION_BYTES);
    struct region *region = g_hash_table_lookup(pages->regions, GSIZE_TO_POINTER(key));

    if (!region) {
        const struct mapping *mapping =
            address < ADDRESS_LIMIT ? mappings_from(pages->mappings, start) : nullptr;
        if (!mapping || mapping->start >= start + REGION_BYTES ||
            !pages_spend(pages, REGION_PAGES * 8))
            return &pages->empty;
        region = read_region(pages, start);
        g_hash_table_insert(pages->regions, GSIZE_TO_POINTER(key), region);
    }
    pages->recent[key % RECENT_REGIONS].key = key;
    return pages->recent[key % RECENT_REGIONS].region = region;
}

// Returns whether to forget it, since something may be there by now.
static int refresh_region(void *key, void *value, void *pages)
{
    struct region *region = value;

    if (region->is_empty)
        return true;
    struct region *fresh = read_region(pages, (GPOINTER_TO_SIZE(key) - 1) << REGION_BITS);
    memcpy(region->states, fresh->states, sizeof(region->states));
    free_region(fresh);
    return false;
}

void pages_refresh(Pages *pages, int pid)
{
    GArray *mappings = mappings_read(pid, nullptr);

    if (!mappings)
        return;
    g_array_unref(pages->mappings);
    pages->mappings = mappings;
    g_hash_table_foreach_remove(pages->regions, refresh_region, pages);
    memset(pages->recent, 0, sizeof(pages->recent));
}

void pages_unmark_all(Pages *pages, enum mark mark)
{
    table_each(struct region, region, pages->regions)
        g_clear_pointer(&region->marks[mark], g_free);
}

// Where a loop over pages goes next: an empty region is passed in one step.
static uint64_t step(Pages *pages, uint64_t address)
{
    uint64_t unit = pages_region(pages, address)->is_empty ? REGION_BYTES : PAGE_BYTES;
    return pages_spend(pages, GRAIN) ? ROUND_DOWN(address, unit) + unit : UINT64_MAX;
}

uint64_t pages_resident_slowly(Pages *pages, uint64_t start, uint64_t size)
{
    uint64_t end = start + size, bytes = 0;

    for (uint64_t at = start; at < end; at = step(pages, at))
        if (pages_state(pages, at) >= PAGE_SHARED)
            bytes += MIN(ROUND_DOWN(at, PAGE_BYTES) + PAGE_BYTES, end) - at;
    return bytes;
}

uint64_t pages_claim(Pages *pages, uint64_t start, uint64_t size, unsigned use)
{
    uint64_t bytes = 0;

    for (uint64_t at = start; at < start + size; at = step(pages, at)) {
        struct region *region = pages_region(pages, at);
        size_t page = at / PAGE_BYTES % REGION_PAGES;
        if (region->is_empty || region->uses[page] != USE_UNKNOWN)
            continue;
        region->uses[page] = use;
        bytes += region->states[page] >= PAGE_SHARED ? PAGE_BYTES : 0;
    }
    return bytes;
}

uint64_t pages_next_to_sweep(Pages *pages, uint64_t start, uint64_t end)
{
    for (uint64_t at = start; at < end; at = step(pages, at))
        if (pages_state(pages, at) >= PAGE_SHARED &&
            (pages_use(pages, at) == USE_UNKNOWN || pages_use(pages, at) >= USE_POOL))
            return at;
    return end;
}

uint64_t pages_span_end(const Pages *pages, uint64_t address)
{
    const struct mapping *first = mappings_from(pages->mappings, address);
    const struct mapping *past = (struct mapping *)pages->mappings->data + pages->mappings->len;
    uint64_t end = address;

    for (const struct mapping *mapping = first;
         mapping && mapping < past && mapping - first < MAX_SPAN_MAPPINGS &&
         mapping->start <= end && mapping->is_writable && !mapping->is_shared && !mapping->inode;
         mapping++)
        end = mapping->end;
    return end > address ? end : 0;
}
