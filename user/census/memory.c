#include "census/memory.h"

#include "base/scope.h"
#include "proc/process.h"

#include <errno.h>
#include <sys/uio.h>

#define READ_AHEAD_PAGES 32
#define LEAST_PINNED_PAGES 4 // that repay the check
#define MOST_SEGMENTS 8

Memory *memory_open(int pid, GError **error)
{
    g_autoptr(Memory) memory = g_new0(Memory, 1);

    // This comes first, since it stays with one address space, and so tells of any exec after it.
    memory->fd = proc_open(pid, "mem");
    memory->pid = pid;
    memory->file = -1;
    if (memory->fd < 0) {
        (void)fail(error, "cannot read the memory of process %d: %s; %s", pid, g_strerror(errno),
                   errno == EACCES || errno == EPERM ? RUN_AS_ROOT : "name a running process");
        return nullptr;
    }
    memory->cache = g_aligned_alloc(CACHED_PAGES, PAGE_BYTES, PAGE_BYTES);
    memory->pages = pages_open(pid, error);
    return memory->pages ? g_steal_pointer(&memory) : nullptr;
}

void memory_free(Memory *memory)
{
    if (!memory)
        return;
    pages_free(memory->pages);
    close_fd(&memory->fd);
    close_fd(&memory->file);
    g_aligned_free(memory->cache);
    g_free(memory);
}

// Opening a file can break a lease, which kills its holder. Nobody takes one on a library.
static bool is_of_library(const GArray *mappings, const struct mapping *mapping)
{
    const struct mapping *all = (void *)mappings->data;
    long at = mapping - all;

    for (long i = MAX(at - MOST_SEGMENTS, 0); i < MIN(at + MOST_SEGMENTS, (long)mappings->len); i++)
        if (all[i].is_code && all[i].inode == mapping->inode)
            return true;
    return false;
}

// What the target would find there, were it to touch the page.
static bool fetch_untouched(Memory *memory, uint64_t address, uint8_t *page)
{
    const struct mapping *mapping = mapping_at(memory->pages->mappings, address);

    if (!mapping || !mapping->is_readable || mapping->is_shared)
        return false;
    memset(page, 0, PAGE_BYTES);
    if (!mapping->inode)
        return true;
    if (!is_of_library(memory->pages->mappings, mapping))
        return false;
    if (memory->file_mapping != mapping) {
        g_autofree char *path = nullptr;
        close_fd(&memory->file);
        memory->file = proc_open_mapped(memory->pid, mapping->start, mapping->end, &path);
        memory->file_mapping = mapping;
    }
    return pread(memory->file, page, PAGE_BYTES,
                 (off_t)(mapping->offset + address - mapping->start)) > 0;
}

// Returns how many pages it got.
static size_t fetch_pages(Memory *memory, uint64_t address, enum page_state state, size_t count,
                          uint8_t *to)
{
    struct iovec local = {to, count * PAGE_BYTES}, remote = {(void *)address, count * PAGE_BYTES};
    ssize_t got = -1;

    if (state == PAGE_SWAPPED)
        return 0;
    if (state == PAGE_UNTOUCHED)
        return fetch_untouched(memory, address, to);
    // A present page of a shared mapping may be a device's, and holds no heap.
    const struct mapping *mapping =
        state == PAGE_OWN ? nullptr : mappings_from(memory->pages->mappings, address);
    if (mapping && mapping->is_shared)
        return 0;
    // This is twice as fast, but it pins pages, for which the kernel copies any that are shared.
    if (state == PAGE_OWN && count >= LEAST_PINNED_PAGES &&
        pages_are_still_own(memory->pages, address, count))
        got = process_vm_readv(memory->pid, &local, 1, &remote, 1, 0);
    if (got < 0)
        got = pread(memory->fd, to, local.iov_len, (off_t)address);
    return MAX(got, 0) / PAGE_BYTES;
}

static bool fetch(Memory *memory, uint64_t page, size_t wanted)
{
    uint64_t address = page * PAGE_BYTES, slot = page % CACHED_PAGES;
    enum page_state state = pages_state(memory->pages, address);
    size_t count = 1;

    if (page == memory->next_in_order)
        wanted = MAX(wanted, READ_AHEAD_PAGES);
    wanted = state >= PAGE_SHARED ? MIN(wanted, CACHED_PAGES - slot) : 1;
    while (count < wanted && memory->tags[slot + count] != page + count + 1 &&
           pages_state(memory->pages, address + count * PAGE_BYTES) == state)
        count++;
    // Far less than the bytes, since scattered objects rightly take a page each.
    size_t got = pages_spend(memory->pages, count * PAGE_BYTES / 16)
                     ? fetch_pages(memory, address, state, count, memory->cache + slot * PAGE_BYTES)
                     : 0;
    for (size_t i = 0; i < count; i++)
        memory->tags[slot + i] = i < got ? page + i + 1 : 0;
    memory->next_in_order = page + got;
    return got;
}

bool memory_read_slowly(Memory *memory, uint64_t address, void *buffer, size_t size)
{
    bool is_whole = true;

    for (size_t done = 0, part; done < size; done += part) {
        uint64_t page = (address + done) / PAGE_BYTES, offset = (address + done) % PAGE_BYTES;
        uint64_t slot = page % CACHED_PAGES;

        part = MIN(size - done, PAGE_BYTES - offset);
        if (memory->tags[slot] == page + 1 ||
            fetch(memory, page, ROUND_UP(offset + size - done, PAGE_BYTES) / PAGE_BYTES)) {
            memcpy((char *)buffer + done, memory->cache + slot * PAGE_BYTES + offset, part);
        } else {
            memset((char *)buffer + done, 0, part);
            is_whole = false;
        }
    }
    return is_whole;
}

void memory_expect(Memory *memory, uint64_t address, size_t size)
{
    uint64_t end = ROUND_UP(address + size, PAGE_BYTES) / PAGE_BYTES;

    for (uint64_t page = address / PAGE_BYTES; page < end; page++)
        if (memory->tags[page % CACHED_PAGES] != page + 1 &&
            pages_state(memory->pages, page * PAGE_BYTES) >= PAGE_SHARED)
            fetch(memory, page, end - page);
}

void memory_forget(Memory *memory, uint64_t address, size_t size)
{
    for (uint64_t page = address / PAGE_BYTES; page * PAGE_BYTES < address + size; page++)
        memory->tags[page % CACHED_PAGES] = 0;
}

void memory_refresh(Memory *memory)
{
    pages_refresh(memory->pages, memory->pid);
    memory->file_mapping = nullptr;
    memset(memory->tags, 0, sizeof(memory->tags));
}
