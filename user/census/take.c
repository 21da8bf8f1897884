#include "census/take.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/units.h"
#include "census/reader.h"
#include "patch/pause.h"
#include "proc/process.h"

#include <elf.h>
#include <inttypes.h>
#include <math.h>

#define MAX_GUARD_BYTES (64 << 10)    // below a thread's stack
#define USUAL_STACK_BYTES (256 << 10) // resident
#define MAX_SEGMENTS 64

struct taking {
    struct census_reading reading;
    const struct reader *reader; // or null
    void *objects;               // what it opened
};

static bool pulse(void *data)
{
    struct taking *taking = data;
    const struct census_options *options = taking->reading.options;

    return options->progress(options->progress_data, taking->reading.stage,
                             taking->reader ? taking->reader->progress(taking->objects) : 0);
}

// How far a loaded file reaches from its start. Its zeroed data has no mapping of its own, and the
// one that it is in may go on to hold anything.
static uint64_t loaded_size(Memory *memory, uint64_t start)
{
    uint64_t low = UINT64_MAX, high = 0;
    Elf64_Ehdr file;
    Elf64_Phdr segment;

    if (!memory_read(memory, start, &file, sizeof(file)) ||
        memcmp(file.e_ident, ELFMAG, SELFMAG) != 0 || file.e_ident[EI_CLASS] != ELFCLASS64)
        return 0;
    for (unsigned i = 0; i < MIN(file.e_phnum, MAX_SEGMENTS); i++)
        if (memory_read(memory, start + file.e_phoff + i * sizeof(segment), &segment,
                        sizeof(segment)) &&
            segment.p_type == PT_LOAD) {
            low = MIN(low, ROUND_DOWN(segment.p_vaddr, PAGE_BYTES));
            high = MAX(high, segment.p_vaddr + segment.p_memsz);
        }
    return high > low ? MIN(high - low, ADDRESS_LIMIT) : 0;
}

static uint64_t claim_static_data(Memory *memory)
{
    const struct mapping *header = nullptr;
    uint64_t bytes = 0;

    array_each(struct mapping, mapping, memory->pages->mappings) {
        if (!mapping->inode || mapping->is_shared)
            continue;
        header = mapping->offset || (header && header->inode == mapping->inode) ? header : mapping;
        uint64_t end = mapping->end;
        if (mapping->is_writable && header && header->inode == mapping->inode)
            end = MAX(end, MIN(header->start + loaded_size(memory, header->start),
                               pages_span_end(memory->pages, end)));
        if (mapping->is_writable || mapping->anonymous)
            bytes += pages_claim(memory->pages, mapping->start, end - mapping->start, USE_STATIC);
    }
    return bytes;
}

// A stack can merge with the mapping above it. It ends in its thread's control block, which starts
// with its own address, and unlike an empty list's head does not repeat it at once.
static uint64_t stack_end(Memory *memory, const struct mapping *mapping)
{
    uint64_t words[PAGE_BYTES / 8];

    for (uint64_t at = mapping->start;
         mapping->anonymous > USUAL_STACK_BYTES &&
         (at = pages_next_to_sweep(memory->pages, at, mapping->end)) < mapping->end;
         at += PAGE_BYTES) {
        memory_read(memory, at, words, sizeof(words));
        for (size_t i = 0; i + 1 < G_N_ELEMENTS(words); i++)
            if (words[i] == at + 8 * i && words[i + 1] != words[i])
                return MIN(at + 2 * PAGE_BYTES, mapping->end);
    }
    return mapping->end;
}

static uint64_t claim_stacks(Memory *memory)
{
    Pages *pages = memory->pages;
    const struct mapping *below = nullptr;
    uint64_t bytes = 0;

    array_each(struct mapping, mapping, pages->mappings) {
        bool has_guard = below && below->end == mapping->start && !below->is_readable &&
                         !below->inode && below->end - below->start <= MAX_GUARD_BYTES;
        if (mapping->anonymous && (has_guard || g_str_equal(mapping->name, "[stack]")))
            bytes += pages_claim(pages, mapping->start,
                                 (has_guard ? stack_end(memory, mapping) : mapping->end) -
                                     mapping->start,
                                 USE_COUNTED);
        below = mapping;
    }
    return bytes;
}

static uint64_t claim_generated_code(Pages *pages)
{
    uint64_t bytes = 0;

    array_each(struct mapping, mapping, pages->mappings)
        if (mapping->is_code && mapping->anonymous)
            bytes += pages_claim(pages, mapping->start, mapping->end - mapping->start, USE_COUNTED);
    return bytes;
}

// Nothing lists malloc's mapped chunks, and a stripped build hides its list of arenas. So both are
// known by their headers, in whatever memory is not yet accounted for.
static void sweep(struct taking *taking, block_visitor visit)
{
    Pages *pages = taking->reading.memory->pages;
    Glibc *glibc = taking->reading.glibc;

    array_each(struct mapping, mapping, pages->mappings) {
        uint64_t at = mapping->start;
        if (mapping->inode || !mapping->anonymous || !(taking->reader || glibc))
            continue;
        while ((at = pages_next_to_sweep(pages, at, mapping->end)) < mapping->end) {
            uint64_t size = taking->reader ? taking->reader->try_page(taking->objects, at) : 0;
            if (!size && glibc)
                size = glibc_walk_mapped(glibc, at, visit, taking->objects);
            at += MAX(size, PAGE_BYTES);
        }
    }
}

static void read_heaps(struct taking *taking)
{
    struct census_reading *reading = &taking->reading;
    Census *census = reading->census;
    Pages *pages = reading->memory->pages;
    uint64_t static_bytes = claim_static_data(reading->memory);
    struct malloc_share share = {};

    reading->glibc = glibc_open(reading->memory);
    taking->reader = reader_find(reading, &taking->objects);
    block_visitor visit = taking->reader ? taking->reader->add_block : nullptr;
    if (reading->glibc)
        glibc_walk_arenas(reading->glibc, visit, taking->objects);
    sweep(taking, visit);
    if (taking->reader)
        share = taking->reader->report(taking->objects, reading);
    if (reading->glibc)
        glibc_report(reading->glibc, share.resident, share.overhead, census);
    census_total(census, "stacks", claim_stacks(reading->memory), "thread stacks");
    census_total(census, "static", static_bytes, "data of the program and its libraries");
    uint64_t code = claim_generated_code(pages);
    if (code)
        census_total(census, "generated_code", code, "code from a JIT compiler");
}

static void close_accounts(const struct census_reading *reading)
{
    Census *census = reading->census;
    const Pages *pages = reading->memory->pages;
    uint64_t rest = pages->anonymous;

    pointers_each(struct census_row, row, census->tables[TABLE_TOTALS])
        rest -= row->of[OF_BYTES];
    census_total(census, "unexplained", rest, "unexplained");
    census->anonymous = (int64_t)pages->anonymous;
    census->swapped = (int64_t)pages->swapped;
    census->torn = (int64_t)reading->memory->torn;
    census_sort(census);

    if (!reading->glibc && !census->about.runtime)
        notices_printf(
            census->notices, "not_covered",
            "it has no Python, no Ruby and no heap of glibc's malloc, which are all that can be "
            "read; `heapsnoop stacks` shows what it allocates from now on");
    if (census->swapped)
        notices_printf(
            census->notices, "swapped",
            "%s of it is swapped out, and was left there; the objects in that part, and what only "
            "they lead to, are missing",
            format_bytes((double)census->swapped).text);
    if (census->torn)
        notices_printf(
            census->notices, "torn_reads", "%" PRId64 " reads found what made no sense; %s",
            census->torn,
            reading->options->pause
                ? "a thread was in the middle of a change, or part of the heap is swapped out"
                : "--pause keeps the process from changing its heap meanwhile");
    if (pages->is_spent)
        notices_printf(
            census->notices, "census_cut",
            "its structures overlap or loop far more than a sound heap's, so the census was cut "
            "short and all figures are too low");
}

Census *census_describe(int pid, GError **error)
{
    struct proc_identity identity;
    struct proc_stat stat;

    if (!proc_stat_of(pid, &stat) || !proc_identity_of(pid, &identity))
        return (void)fail(error, "process %d has exited; name a running one", pid), nullptr;
    return census_new(&(struct about){.pid = pid,
                                      .ns_pid = identity.ns_pid,
                                      .start_time = identity.start_time,
                                      .comm = stat.comm,
                                      .rss = identity.rss,
                                      .rss_growth = NAN});
}

Census *census_take(int pid, const struct census_options *options, GError **error)
{
    g_autoptr(Census) census = census_describe(pid, error);
    g_autoptr(Pause) pause = nullptr;
    if (!census || (options->pause && !(pause = pause_begin(pid, error))))
        return nullptr;
    g_autoptr(Memory) memory = memory_open(pid, error);
    if (!memory)
        return nullptr;

    struct taking taking = {.reading = {options, census, memory, .stage = "reading the heap"}};
    memory->pages->pulse = options->progress ? pulse : nullptr;
    memory->pages->pulse_data = &taking;
    read_heaps(&taking);
    if (pause)
        census->paused_seconds = (double)(clock_now() - census->time) / SECOND;
    g_clear_pointer(&pause, pause_end);
    close_accounts(&taking.reading);
    if (taking.reader)
        taking.reader->close(taking.objects);
    glibc_free(taking.reading.glibc);

    if (memory->pages->is_cancelled)
        (void)fail(error, "the census of process %d was interrupted", pid);
    else if (!proc_memory_is_alive(memory->fd))
        (void)fail(error, "process %d exited, or became another program, while it was read", pid);
    else
        return g_steal_pointer(&census);
    return nullptr;
}
