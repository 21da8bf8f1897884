// The model of a census, and the readers, on this very process.
#include "census/frontier.h"
#include "census/pymalloc.h"

#include "base/clock.h"
#include "base/scope.h"
#include "view/census.h"
#include "view/lines.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include "unit.h"

#define POOL_BITS 14
#define POOL_BYTES (1 << POOL_BITS)

static uint8_t *map_pages(size_t count)
{
    return mmap(nullptr, count * PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                -1, 0);
}

static void absent_pages_stay_absent(void **state)
{
    uint8_t *pages = map_pages(4), copy[4 * PAGE_BYTES], present[4];
    uint64_t start = (uintptr_t)pages;

    madvise(pages, 4 * PAGE_BYTES, MADV_NOHUGEPAGE);
    pages[0] = 1;
    pages[2 * PAGE_BYTES] = 3;
    pages[3 * PAGE_BYTES] = 4;
    g_autoptr(Memory) memory = memory_open(getpid(), nullptr);
    assert_int_equal(pages_resident(memory->pages, start + 96, 4 * PAGE_BYTES - 96),
                     3 * PAGE_BYTES - 96);
    assert_true(memory_read(memory, start, copy, 3 * PAGE_BYTES));
    assert_true(copy[0] == 1 && copy[PAGE_BYTES] == 0 && copy[2 * PAGE_BYTES] == 3);
    assert_int_equal(mincore(pages, sizeof(copy), present), 0);
    assert_false(present[1] & 1);

    uint64_t last = start + 3 * PAGE_BYTES;
    memory_forget(memory, last, 1);
    pages_region(memory->pages, last)->states[last / PAGE_BYTES % REGION_PAGES] = PAGE_SWAPPED;
    assert_false(memory_read(memory, last, copy, 1));
    assert_int_equal(copy[0], 0);
    assert_false(memory_read(memory, UINT64_MAX - 3, copy, 8));
    munmap(pages, sizeof(copy));
}

static bool refuse(void *data)
{
    return false;
}

static void pages_shared_since_the_start_are_not_copied(void **state)
{
    uint8_t *pages = map_pages(16), copy[16 * PAGE_BYTES];
    uint64_t start = (uintptr_t)pages;
    int gate[2];

    memset(pages, 1, sizeof(copy));
    g_autoptr(Memory) memory = memory_open(getpid(), nullptr);
    assert_int_equal(pages_state(memory->pages, start), PAGE_OWN);
    assert_int_equal(pipe(gate), 0);
    int child = fork();
    if (!child) {
        close(gate[1]);
        _exit((int)read(gate[0], copy, 1));
    }
    bool is_read = memory_read(memory, start, copy, sizeof(copy));
    memory_refresh(memory);
    close(gate[0]);
    close(gate[1]);
    waitpid(child, nullptr, 0);
    assert_true(is_read && copy[sizeof(copy) - 1] == 1);
    assert_int_equal(pages_state(memory->pages, start), PAGE_SHARED);
}

static void work_ends_when_it_is_cancelled_or_spent(void **state)
{
    g_autoptr(Memory) cancelled = memory_open(getpid(), nullptr),
                      spent = memory_open(getpid(), nullptr);

    cancelled->pages->pulse = refuse;
    assert_false(pages_spend(cancelled->pages, 1));
    assert_true(cancelled->pages->is_cancelled);
    assert_true(pages_spend(spent->pages, 1 << 30));
    assert_false(pages_spend(spent->pages, 1ULL << 50));
    assert_false(pages_spend(spent->pages, 1) || spent->pages->is_cancelled);
}

static void count_block(void *data, const struct heap_block *block, const uint8_t *copy)
{
    ++*(unsigned *)data;
}

// Of ten blocks of 32 bytes, the second and third are free.
static unsigned walk_pool(bool loops, uint64_t *torn)
{
    uint8_t *pages = map_pages(8);
    uint64_t pool = ROUND_UP((uintptr_t)pages, POOL_BYTES), first = pool + 48;
    unsigned count = 0;

    memset(pages, 0, 8 * PAGE_BYTES);
    memcpy((void *)pool, (uint64_t[]){8, first + 32}, 16);
    memcpy((void *)(pool + 36), (uint32_t[]){1, 48 + 10 * 32, POOL_BYTES - 32}, 12);
    *(uint64_t *)(first + 32) = first + 64;
    *(uint64_t *)(first + 64) = loops ? first + 32 : 0;

    g_autoptr(Memory) memory = memory_open(getpid(), nullptr);
    Pymalloc *pymalloc = pymalloc_new(memory, POOL_BITS, 20);
    assert_int_equal(pymalloc_walk_pool(pymalloc, pool + PAGE_BYTES, count_block, &count), 0);
    assert_int_equal(pymalloc_walk_pool(pymalloc, pool, count_block, &count), POOL_BYTES);
    *torn = memory->torn;
    pymalloc_free(pymalloc);
    munmap(pages, 8 * PAGE_BYTES);
    return count;
}

static void a_free_list_that_loops_is_torn(void **state)
{
    uint64_t torn;

    assert_int_equal(walk_pool(false, &torn), 8);
    assert_int_equal(torn, 0);
    assert_int_equal(walk_pool(true, &torn), 8);
    assert_int_equal(torn, 1);
}

static void a_frontier_is_sorted_and_keeps_its_holders(void **state)
{
    struct frontier frontier = {};
    const uint64_t count = 5003, stride = ROUND_DOWN(ADDRESS_LIMIT / count, 1 << 16);

    for (uint64_t i = 0; i < count; i++)
        frontier_add(&frontier, i * 1999 % count * stride + 8, i * 1999 % count);
    frontier_sort(&frontier);
    for (uint64_t i = 0; i < count; i++) {
        assert_int_equal(step_address(frontier.steps[i]), i * stride + 8);
        assert_int_equal(step_holder(frontier.steps[i]), i);
    }
    frontier_clear(&frontier);
}

static void hold(Census *census, const char *name, uint64_t bytes, uint64_t entries)
{
    struct census_row *row = census_row(census, TABLE_HOLDERS, "global", name);

    row->type = "dict";
    census_add(row, OF_BYTES, bytes);
    census_add(row, OF_ENTRIES, entries);
}

static void a_comparison_ranks_what_grew(void **state)
{
    const struct about about = {.pid = 7, .comm = "app"};
    g_autoptr(Census) before = census_new(&about), after = census_new(&about);

    after->time = before->time + 10 * SECOND;
    hold(before, "app.STEADY", 9000, 1);
    hold(before, "app.GONE", 500, 1);
    hold(before, "app._CACHE", 1000, 243000);
    hold(after, "app.STEADY", 9000, 1);
    hold(after, "app.NEW", 100, 1);
    hold(after, "app._CACHE", 3048, 291000);
    hold(before, "app.handle().rows", 50, UNMEASURED);
    hold(after, "app.handle().rows", 40, 7);
    notices_add(before->notices, "swapped", "some is swapped out");
    census_compare(after, before);
    assert_true(
        census_row(after, TABLE_HOLDERS, "global", "app.handle().rows")->of[OF_ENTRIES_GROWTH] ==
        UNMEASURED);
    assert_string_equal(g_array_index(after->notices, struct notice, 0).message,
                        "in the first census, some is swapped out");
    g_array_set_size(after->notices, 0);

    g_autoptr(GPtrArray) grown = census_grown(after, TABLE_HOLDERS);
    g_autofree char *first = words_holder(after, grown->pdata[0]);
    assert_int_equal(grown->len, 2);
    assert_string_equal(first, "app._CACHE (dict, 291k entries, +4.8k/s)");
    assert_int_equal(census_row(after, TABLE_HOLDERS, "global", "app.GONE")->of[OF_BYTES_GROWTH],
                     -500);
    assert_true(((struct census_row *)grown->pdata[1])->of[OF_COUNT_GROWTH] == UNMEASURED);

    g_autoptr(GPtrArray) lines = lines_new();
    lines_census(lines, after, 40, 1);
    assert_int_equal(lines->len, 5);
    assert_string_equal(lines->pdata[3], "   +2.0K    3.0K  app._CACHE (dict, 291k");
    assert_string_equal(lines->pdata[4], "  1 more: +100");
}

UNIT_MAIN(cmocka_unit_test(absent_pages_stay_absent),
          cmocka_unit_test(pages_shared_since_the_start_are_not_copied),
          cmocka_unit_test(work_ends_when_it_is_cancelled_or_spent),
          cmocka_unit_test(a_free_list_that_loops_is_torn),
          cmocka_unit_test(a_frontier_is_sorted_and_keeps_its_holders),
          cmocka_unit_test(a_comparison_ranks_what_grew))
