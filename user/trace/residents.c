#include "trace/residents.h"

#include "base/scope.h"
#include "base/text.h"
#include "proc/cgroup_tree.h"
#include "proc/footprint.h"
#include "proc/mappings.h"
#include "proc/process.h"
#include "trace/ration.h"

#include <string.h>

#define GENERATION (60 * SECOND)
#define LONGEST_COMMAND 4096
#define MOST_UNPOLLED 16384

struct resident {
    int pid, ns_pid;
    uint64_t start_time; // 0 until it has been polled
    char *comm, *command;
    struct footprint now;
    int64_t others_part; // of its anonymous pages, which it shares with them
    int64_t tmpfs_share;
    int64_t earlier[2]; // its anonymous RSS at the start of this generation and of the last
    Census *census;
    bool is_present, is_victim, was_killed;
    bool is_unpolled;
    bool was_present; // at the poll before
};

struct residents {
    const char *directory;
    GHashTable *all; // by pid
    unsigned present;
    int64_t next_generation, next_shares;
};

static void free_resident(void *data)
{
    struct resident *resident = data;
    census_free(resident->census);
    g_free(resident->comm);
    g_free(resident->command);
    g_free(resident);
}

Residents *residents_new(const char *directory)
{
    Residents *residents = g_new0(Residents, 1);
    residents->directory = directory;
    residents->all = g_hash_table_new_full(nullptr, nullptr, nullptr, free_resident);
    return residents;
}

void residents_free(Residents *residents)
{
    if (!residents)
        return;
    g_hash_table_unref(residents->all);
    g_free(residents);
}

static struct resident *find(const Residents *residents, int pid)
{
    return g_hash_table_lookup(residents->all, GINT_TO_POINTER(pid));
}

static struct resident *add(Residents *residents, int pid)
{
    struct resident *resident = g_new0(struct resident, 1);
    resident->pid = pid;
    g_hash_table_insert(residents->all, GINT_TO_POINTER(pid), resident);
    return resident;
}

static void set_command(struct resident *resident, char *words, size_t length)
{
    if (!length)
        return;
    g_autofree char *line = g_strndup("", length);
    for (size_t i = 0; i < length; i++)
        line[i] = words[i] ? words[i] : ' ';
    g_free(resident->command);
    resident->command = text_printable(g_strchomp(line));
}

static void read_command(struct resident *resident)
{
    auto_fd fd = proc_open(resident->pid, "cmdline");
    char words[LONGEST_COMMAND];
    ssize_t length = fd < 0 ? 0 : read(fd, words, sizeof(words));

    set_command(resident, words, MAX(length, 0));
}

static void poll_process(Residents *residents, int pid, bool is_new_generation)
{
    struct resident *resident = find(residents, pid);
    struct proc_identity identity;
    struct footprint footprint;
    struct proc_stat stat;

    if ((resident && resident->was_killed) || !footprint_read(pid, &footprint) ||
        !proc_stat_of(pid, &stat) || (!proc_identity_of(pid, &identity) && !identity.start_time))
        return;
    if (!resident || (resident->start_time && resident->start_time != identity.start_time)) {
        // No exec has been seen, so it is a fork, and what it was born with is no growth.
        const struct resident *parent = find(residents, stat.parent);
        int64_t inherited = parent ? MIN(parent->now.anonymous, footprint.anonymous) : 0;
        resident = add(residents, pid);
        resident->earlier[0] = resident->earlier[1] = inherited;
    }
    // Reading it takes the process's lock on its mappings.
    if (!resident->start_time || is_new_generation)
        read_command(resident);
    if (!residents->next_generation)
        resident->earlier[0] = footprint.anonymous;
    if (is_new_generation) {
        resident->earlier[1] = resident->earlier[0];
        resident->earlier[0] = footprint.anonymous;
    }
    resident->start_time = identity.start_time;
    resident->ns_pid = identity.ns_pid;
    g_free(resident->comm);
    resident->comm = text_printable(stat.comm);
    resident->now = footprint;
    resident->is_present = true;
}

static void measure_shares(Residents *residents)
{
    int64_t start = clock_now();
    struct footprint shares;

    table_each(struct resident, resident, residents->all) {
        if (resident->is_present && footprint_read_shares(resident->pid, &resident->now, &shares)) {
            resident->others_part = resident->now.anonymous - shares.anonymous;
            resident->tmpfs_share = shares.shared;
        }
    }
    residents->next_shares = ration_next(start, RATION_OF_CHORES);
}

void residents_poll(Residents *residents, bool in_full)
{
    g_autoptr(GArray) pids = g_array_new(false, false, sizeof(int));
    bool is_new_generation = clock_now() >= residents->next_generation, has_victim = false;

    cgroup_members(residents->directory, pids);
    table_each(struct resident, resident, residents->all) {
        resident->was_present = resident->is_present;
        resident->is_present = resident->is_unpolled = false;
        has_victim |= resident->is_victim;
    }
    array_each(int, pid, pids)
        poll_process(residents, *pid, is_new_generation);
    if (is_new_generation)
        residents->next_generation = clock_now() + GENERATION;
    residents->present = pids->len;
    // After a kill, the others have the victim's shares too.
    if (!has_victim && (in_full || clock_now() >= residents->next_shares))
        measure_shares(residents);
}

void residents_sweep(Residents *residents)
{
    table_each(struct resident, resident, residents->all)
        if (!resident->is_present && !resident->is_victim && !resident->is_unpolled &&
            !(resident->was_killed && proc_process_of(resident->pid)))
            g_hash_table_iter_remove(&resident_at);
}

static void take_sighting(struct resident *resident, const struct sighting *sighting)
{
    g_autofree char *comm = g_strndup(sighting->comm, sizeof(sighting->comm));

    resident->ns_pid = (int)sighting->ns_pid;
    g_free(resident->comm);
    resident->comm = text_printable(comm);
    if (!resident->command || sighting->command_length < COMMAND_LINE_LENGTH)
        set_command(resident, (char *)sighting->command, sighting->command_length);
}

void residents_add_program(Residents *residents, const struct sighting *sighting)
{
    const struct resident *former = find(residents, (int)sighting->pid);

    if (!sighting->pid || (former && former->is_victim) ||
        g_hash_table_size(residents->all) > residents->present + MOST_UNPOLLED)
        return;
    struct resident *resident = add(residents, (int)sighting->pid);
    resident->is_unpolled = true;
    take_sighting(resident, sighting);
}

int64_t residents_add_victim(Residents *residents, const struct oom_kill *kill)
{
    int pid = (int)kill->victim.pid;
    struct resident *victim = find(residents, pid) ?: add(residents, pid);
    int64_t before = victim->now.anonymous;

    take_sighting(victim, &kill->victim);
    victim->now.anonymous = kill->anonymous_rss < 0 ? before : kill->anonymous_rss;
    victim->now.page_tables = kill->page_tables;
    victim->is_victim = victim->was_killed = true;
    return victim->now.anonymous - before;
}

void residents_add_census(Residents *residents, Census *census)
{
    struct resident *resident = find(residents, census->about.pid);

    if (resident && resident->start_time == census->about.start_time) {
        census_free(resident->census);
        resident->census = census;
    } else {
        census_free(census);
    }
}

static int largest_first(const void *left, const void *right, void *residents)
{
    return COMPARE(find(residents, *(const int *)right)->now.anonymous,
                   find(residents, *(const int *)left)->now.anonymous);
}

GArray *residents_pids(const Residents *residents, int64_t least_anonymous)
{
    GArray *pids = g_array_new(false, false, sizeof(int));

    table_each(struct resident, resident, residents->all)
        if (resident->is_present && resident->now.anonymous >= least_anonymous)
            g_array_append_val(pids, resident->pid);
    g_array_sort_with_data(pids, largest_first, (void *)residents);
    return pids;
}

struct actor residents_actor(const Residents *residents, int pid)
{
    const struct resident *resident = pid ? find(residents, pid) : nullptr;
    return resident ? (struct actor){pid, resident->comm, !resident->is_present} : (struct actor){};
}

static struct occupant describe(const struct resident *resident)
{
    int64_t rss = resident->now.anonymous;
    const Census *census = resident->census;

    return (struct occupant){
        .pid = resident->pid,
        .ns_pid = resident->ns_pid,
        .comm = resident->comm,
        .command = resident->is_victim ? resident->command : nullptr,
        .is_victim = resident->is_victim,
        .anonymous = amount_exact((double)MAX(rss - resident->others_part, 0)),
        .anonymous_rss = rss,
        .tmpfs = MIN(resident->tmpfs_share, resident->now.shared),
        .growth = rss - resident->earlier[1],
        .census = census,
        .census_age = census ? (double)(clock_now() - census->time) / SECOND : 0,
        .notices = notices_new(),
    };
}

// All the processes of a container die with its first, and so were there until the kill.
static bool has_lost_init(const Residents *residents)
{
    table_each(struct resident, resident, residents->all)
        if (resident->ns_pid == 1 && !resident->is_present)
            return true;
    return false;
}

void residents_describe(Residents *residents, Account *account)
{
    __s64 *counted = &account->standing.charge.of[CHARGE_PAGE_TABLES];
    int64_t page_tables = 0;
    bool is_deserted = account->occasion == OCCASION_KILL && has_lost_init(residents);

    table_each(struct resident, resident, residents->all) {
        if (!resident->is_present && !resident->is_victim &&
            !(is_deserted && resident->was_present))
            continue;
        struct occupant occupant = describe(resident);
        g_array_append_val(account->occupants, occupant);
        page_tables += resident->now.page_tables;
        resident->is_victim = false;
    }
    if (*counted == UNCOUNTED || account->occasion == OCCASION_KILL)
        *counted = MIN(page_tables, account->standing.charge.of[CHARGE_KERNEL]);
    account_settle(account);
}
