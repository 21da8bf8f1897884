#include "symbol/perf_map.h"

#include "base/scope.h"
#include "symbol/demangle.h"

#include <string.h>
#include <sys/stat.h>

// Past either, the oldest entries are lost, which can leave an address with no name but never with
// a stale one.
#define MOST_READ (32 << 20)
#define MOST_BYTES (96 << 20)
#define OVERHEAD 128 // of an entry, its node and its name's header
#define BLOCK (64 << 10)
#define MARK 256

// What is left of a line once later ones have covered parts of it.
struct entry {
    uint64_t start, end;
    uint64_t origin;
    char *name; // a GRefString
};

struct perf_map {
    GTree *entries; // which do not overlap, by their ends
    size_t bytes;
    off_t position;  // up to which it has been read
    bool is_in_line; // which is to be skipped
    // The bytes before `position`. A JVM writes its whole file again on each request.
    char mark[MARK];
    size_t mark_length;
};

static int compare_ends(const void *left, const void *right, void *)
{
    const struct entry *a = left, *b = right;
    return COMPARE(a->end, b->end);
}

static void free_entry(void *data)
{
    g_ref_string_release(((struct entry *)data)->name);
    g_free(data);
}

PerfMap *perf_map_new(void)
{
    PerfMap *map = g_new0(PerfMap, 1);
    map->entries = g_tree_new_full(compare_ends, nullptr, free_entry, nullptr);
    return map;
}

void perf_map_free(PerfMap *map)
{
    if (!map)
        return;
    g_tree_unref(map->entries);
    g_free(map);
}

static void forget_all(PerfMap *map)
{
    g_tree_remove_all(map->entries);
    map->bytes = 0;
}

static struct entry *first_ending_after(const PerfMap *map, uint64_t address)
{
    GTreeNode *node = g_tree_upper_bound(map->entries, &(struct entry){.end = address});
    return node ? g_tree_node_key(node) : nullptr;
}

static void insert(PerfMap *map, struct entry entry)
{
    g_ref_string_acquire(entry.name);
    map->bytes += g_ref_string_length(entry.name) + OVERHEAD;
    g_tree_insert(map->entries, g_memdup2(&entry, sizeof(entry)), nullptr);
}

static void make_room(PerfMap *map, uint64_t start, uint64_t end)
{
    for (struct entry *old; (old = first_ending_after(map, start)) && old->start < end;) {
        if (old->start < start)
            insert(map, (struct entry){old->start, start, old->origin, old->name});
        if (old->end > end) {
            old->start = end;
        } else {
            map->bytes -= g_ref_string_length(old->name) + OVERHEAD;
            g_tree_remove(map->entries, old);
        }
    }
}

static void add_line(PerfMap *map, char *line)
{
    char *size, *rest;
    uint64_t start = g_ascii_strtoull(line, &size, 16);
    uint64_t end = start + g_ascii_strtoull(size, &rest, 16);

    if (*size != ' ' || *rest != ' ' || end <= start || !*g_strstrip(rest))
        return;
    if (map->bytes > MOST_BYTES)
        forget_all(map);
    g_autoptr(GRefString) name = g_ref_string_new_len(rest, (gssize)strnlen(rest, MAX_NAME));
    make_room(map, start, end);
    insert(map, (struct entry){start, end, start, name});
}

// Returns how much of it has been dealt with. A line with no end yet is still being written.
static size_t add_lines(PerfMap *map, char *text, size_t length)
{
    char *line = text;

    for (char *end; (end = memchr(line, '\n', text + length - line)); line = end + 1) {
        *end = '\0';
        if (!map->is_in_line)
            add_line(map, line);
        map->is_in_line = false;
    }
    if (line == text && length == BLOCK) {
        map->is_in_line = true;
        return length;
    }
    return line - text;
}

static size_t read_mark(const PerfMap *map, int fd, char mark[MARK])
{
    size_t length = MIN(map->position, MARK);
    ssize_t got = pread(fd, mark, length, map->position - (off_t)length);
    return MAX(got, 0);
}

void perf_map_update(PerfMap *map, int fd)
{
    g_autofree char *block = g_malloc(BLOCK);
    struct stat status;

    if (fstat(fd, &status))
        return;
    if (read_mark(map, fd, block) != map->mark_length ||
        memcmp(block, map->mark, map->mark_length) != 0) {
        forget_all(map);
        map->position = 0;
        map->is_in_line = false;
    }
    if (status.st_size - map->position > MOST_READ) {
        forget_all(map);
        map->position = status.st_size - MOST_READ;
        map->is_in_line = true;
    }
    for (size_t used = 1; used && map->position < status.st_size; map->position += (off_t)used) {
        ssize_t length = pread(fd, block, BLOCK, map->position);
        used = length > 0 ? add_lines(map, block, length) : 0;
    }
    map->mark_length = read_mark(map, fd, map->mark);
}

const char *perf_map_find(const PerfMap *map, uint64_t address, uint64_t *displacement)
{
    const struct entry *entry = first_ending_after(map, address);
    if (!entry || entry->start > address)
        return nullptr;
    *displacement = address - entry->origin;
    return entry->name;
}

size_t perf_map_bytes(const PerfMap *map)
{
    return map->bytes;
}
