#include "proc/charge.h"

#include "base/scope.h"
#include "proc/cgroup_tree.h"
#include "proc/rows.h"

#include <math.h>
#include <string.h>

// v1 spells "no limit" as the last page below 2^63.
#define UNLIMITED (1LL << 62)
#define MOST_TRIES 3

// docs/triage.md says what the kernel means by each.
static const struct version {
    const char *usage, *limit;
    const char *rows[CHARGE_ITEMS], *files[CHARGE_ITEMS];
    const char *dirty, *writeback;
} v1 = {"memory.usage_in_bytes",
        "memory.limit_in_bytes",
        {[CHARGE_ANON] = "total_rss",
         [CHARGE_FILE] = "total_cache",
         [CHARGE_SHMEM] = "total_shmem",
         [CHARGE_ACTIVE_FILE] = "total_active_file",
         [CHARGE_INACTIVE_FILE] = "total_inactive_file",
         [CHARGE_SWAP] = "total_swap"},
        {[CHARGE_KERNEL] = "memory.kmem.usage_in_bytes"},
        "total_dirty",
        "total_writeback"},
  v2 = {"memory.current",
        "memory.max",
        {[CHARGE_ANON] = "anon",
         [CHARGE_FILE] = "file",
         [CHARGE_SHMEM] = "shmem",
         [CHARGE_ACTIVE_FILE] = "active_file",
         [CHARGE_INACTIVE_FILE] = "inactive_file",
         [CHARGE_KERNEL] = "kernel",
         [CHARGE_SLAB_RECLAIMABLE] = "slab_reclaimable",
         [CHARGE_SLAB_UNRECLAIMABLE] = "slab_unreclaimable",
         [CHARGE_PAGE_TABLES] = "pagetables",
         [CHARGE_SOCKETS] = "sock",
         [CHARGE_HUGETLB] = "hugetlb"},
        {[CHARGE_SWAP] = "memory.swap.current"},
        "file_dirty",
        "file_writeback"};

static bool has_file(const char *directory, const char *name)
{
    g_autofree char *path = g_strconcat(directory, "/", name, nullptr);
    return !access(path, F_OK);
}

static const struct version *version_of(const char *directory)
{
    return has_file(directory, v2.limit) ? &v2 : &v1;
}

static int64_t read_row(const char *directory, const char *name, const char *row)
{
    g_autofree char *text = rows_read(directory, name);
    return rows_number(text, row);
}

bool charge_is_counted(const char *directory)
{
    return has_file(directory, version_of(directory)->usage);
}

static void read_items(const char *directory, const struct version *version, struct charge *charge)
{
    g_autofree char *stat = rows_read(directory, "memory.stat");

    for (enum charge_item item = 0; item < CHARGE_ITEMS; item++)
        charge->of[item] = version->rows[item]    ? rows_number(stat, version->rows[item])
                           : version->files[item] ? read_row(directory, version->files[item], "")
                                                  : UNCOUNTED;
    charge->of[CHARGE_USAGE] = read_row(directory, version->usage, "");
}

bool charge_read(const char *directory, struct charge *charge)
{
    const struct version *version = version_of(directory);
    int64_t usage = read_row(directory, version->usage, "");

    // If we lose the CPU between the files, a cgroup that grows would not add up.
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        int64_t before = usage;
        read_items(directory, version, charge);
        usage = charge->of[CHARGE_USAGE];
        if (ABS(usage - before) <= usage / 100)
            break;
    }
    return usage >= 0 && charge->of[CHARGE_ANON] >= 0;
}

int64_t charge_limit(const char *directory)
{
    int64_t limit = read_row(directory, version_of(directory)->limit, "");
    return limit < 0 || limit >= UNLIMITED ? 0 : MAX(limit, 1);
}

static int64_t sum_rows(const char *stat, const char *first, const char *second)
{
    return MAX(rows_number(stat, first), 0) + MAX(rows_number(stat, second), 0);
}

int64_t charge_unclean(const char *directory)
{
    const struct version *version = version_of(directory);
    g_autofree char *stat = rows_read(directory, "memory.stat");
    int64_t cache =
        sum_rows(stat, version->rows[CHARGE_ACTIVE_FILE], version->rows[CHARGE_INACTIVE_FILE]);
    int64_t clean = MAX(cache - sum_rows(stat, version->dirty, version->writeback), 0);
    int64_t usage = read_row(directory, version->usage, "");

    return MAX(usage - clean, 0);
}

int64_t charge_oom_kills(const char *directory)
{
    if (version_of(directory) == &v2)
        return read_row(directory, "memory.events", "oom_kill");

    // v1 counts a kill only in the victim's own cgroup.
    g_autoptr(GPtrArray) tree = cgroup_tree(directory);
    int64_t kills = tree->len ? 0 : UNCOUNTED;
    pointers_each(char, path, tree) {
        int64_t own = read_row(path, "memory.oom_control", "oom_kill");
        kills += MAX(own, 0);
    }
    return kills;
}

double charge_pressure(const char *directory)
{
    static const char start[] = "some avg10=";
    g_autofree char *text = rows_read(directory, "memory.pressure");

    return g_str_has_prefix(text, start) ? g_ascii_strtod(text + strlen(start), nullptr) : NAN;
}
