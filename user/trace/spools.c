#include "trace/spools.h"

#include "base/scope.h"
#include "base/text.h"
#include "proc/cgroup_tree.h"
#include "proc/tmpfs.h"
#include "proc/vantage.h"
#include "proc/writers.h"
#include "trace/payer.h"
#include "trace/ration.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>

#define MOST_VANTAGES 8
#define MOST_WATCHED_POINTS 256 // of one vantage; on a node, the later ones are the pods'
#define MOST_WRITERS 8192       // in each of two generations
#define NOTABLE_CHANGE 0.05

struct spools {
    const struct tenant *tenant;
    const Residents *residents;
    int writers;
    Memcg *memcg;
    GPtrArray *vantages;
    GHashTable *older, *newer; // struct actor, by file
    GArray *files;             // of the last search, or null
    bool is_whole;
    int64_t searched_charge, next_search, next_search_for_kill;
};

static GHashTable *writers_new(void)
{
    return g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
}

Spools *spools_new(const struct tenant *tenant, const Residents *residents, int writers,
                   Memcg *memcg)
{
    Spools *spools = g_new(Spools, 1);

    *spools = (Spools){tenant,
                       residents,
                       writers,
                       memcg,
                       g_ptr_array_new(),
                       .older = writers_new(),
                       .newer = writers_new()};
    return spools;
}

void spools_free(Spools *spools)
{
    if (!spools)
        return;
    g_ptr_array_unref(spools->vantages);
    g_hash_table_unref(spools->older);
    g_hash_table_unref(spools->newer);
    g_clear_pointer(&spools->files, g_array_unref);
    g_free(spools);
}

void spools_follow(Spools *spools)
{
    g_autoptr(GArray) pids = residents_pids(spools->residents, 0);
    g_autoptr(GHashTable) seen = g_hash_table_new(nullptr, nullptr);
    GPtrArray *vantages = g_ptr_array_new_with_free_func((GDestroyNotify)vantage_free);

    array_each(int, pid, pids) {
        uint64_t key = vantages->len < MOST_VANTAGES ? vantage_key(*pid) : 0;
        Vantage *vantage =
            key && g_hash_table_add(seen, GSIZE_TO_POINTER(key)) ? vantage_open(*pid) : nullptr;
        if (!vantage)
            continue;
        g_ptr_array_add(vantages, vantage);
        for (unsigned i = 0; i < MIN(vantage->points->len, MOST_WATCHED_POINTS); i++) {
            auto_fd folder = vantage_open_point(vantage, vantage->points->pdata[i]);
            writers_watch(spools->writers, folder);
        }
    }
    g_ptr_array_unref(spools->vantages);
    spools->vantages = vantages;
}

bool spools_are_stale(const Spools *spools)
{
    pointers_each(Vantage, vantage, spools->vantages)
        if (!vantage_key(vantage->pid))
            return true;
    return false;
}

static const struct actor *writer_of(const Spools *spools, uint64_t file)
{
    return g_hash_table_lookup(spools->newer, GSIZE_TO_POINTER(file))
               ?: g_hash_table_lookup(spools->older, GSIZE_TO_POINTER(file));
}

// The name is kept in the same block.
static void set_writer(GHashTable *writers, uint64_t file, const struct actor *writer)
{
    if (!writer)
        return;
    size_t size = strlen(writer->comm) + 1;
    struct actor *copy = g_malloc(sizeof(*copy) + size);
    *copy = (struct actor){writer->pid, memcpy(copy + 1, writer->comm, size), writer->has_exited};
    g_hash_table_insert(writers, GSIZE_TO_POINTER(file), copy);
}

void spools_add_writer(Spools *spools, uint64_t file, struct actor writer)
{
    if (g_hash_table_size(spools->newer) >= MOST_WRITERS) {
        GHashTable *kept = writers_new();
        if (spools->files)
            array_each(struct tmpfs_file, large, spools->files)
                set_writer(kept, large->number, writer_of(spools, large->number));
        g_hash_table_unref(spools->older);
        spools->older = spools->newer;
        spools->newer = kept;
    }
    set_writer(spools->newer, file, &writer);
}

// The pages of a cgroup that has been removed count as its parent's, among the parent's own.
static GHashTable *find_payers(const struct tenant *tenant)
{
    g_autoptr(GPtrArray) tree = cgroup_tree(tenant->directory);
    GHashTable *inodes = g_hash_table_new(nullptr, nullptr);
    struct stat status;

    g_hash_table_add(inodes, GSIZE_TO_POINTER(tenant->inode));
    if (!tenant_exists(tenant))
        g_ptr_array_add(tree, g_path_get_dirname(tenant->directory));
    pointers_each(char, directory, tree)
        if (!stat(directory, &status))
            g_hash_table_add(inodes, GSIZE_TO_POINTER(status.st_ino));
    return inodes;
}

static GArray *search(Spools *spools, const struct charge *charge, bool may_look_around)
{
    g_autoptr(GArray) pids = residents_pids(spools->residents, 0);
    g_autoptr(GHashTable) payers = find_payers(spools->tenant);
    struct payer payer = {spools->memcg, payers};
    g_autoptr(GPtrArray) around = g_ptr_array_new_with_free_func((GDestroyNotify)vantage_free);
    // With no process left, the files may still be where we see them ourselves.
    Vantage *own = may_look_around && !spools->vantages->len ? vantage_open(getpid()) : nullptr;

    if (own)
        g_ptr_array_add(around, own);
    return tmpfs_search(
        (struct tmpfs_search){
            own ? around : spools->vantages, pids, payer_sample, &payer,
            charge->of[CHARGE_SHMEM] + MAX(charge->of[CHARGE_SWAP], 0) + CHARGE_NOISE, own},
        &spools->is_whole);
}

void spools_poll(Spools *spools, const struct charge *charge)
{
    int64_t start = clock_now(), change = charge->of[CHARGE_SHMEM] - spools->searched_charge;

    if (start < spools->next_search ||
        (double)ABS(change) <= NOTABLE_CHANGE * (double)spools->searched_charge + CHARGE_NOISE)
        return;
    g_autoptr(GArray) files = search(spools, charge, false);
    spools->next_search = ration_next(start, RATION_OF_CHORES);
    // A kill in mid-search takes files away that its account will need.
    if (spools_are_stale(spools))
        return;
    g_clear_pointer(&spools->files, g_array_unref);
    spools->files = g_steal_pointer(&files);
    spools->searched_charge = charge->of[CHARGE_SHMEM];
}

static void add_spool(const Spools *spools, const struct tmpfs_file *file, Account *account)
{
    const struct payment *payment = &file->payment;
    const struct actor *writer = writer_of(spools, file->number);
    struct spool spool = {text_printable(file->path),
                          file->count,
                          amount_exact((double)tmpfs_paid(file)),
                          file->is_deleted,
                          .is_unproven = !payment->sampled,
                          .holder = residents_actor(spools->residents, file->holder)};

    if (payment->paid < payment->sampled) {
        double share = (double)payment->paid / payment->sampled;
        spool.bytes.variance = pow((double)file->size, 2) * share * (1 - share) / payment->sampled;
        spool.bytes.estimated = true;
    }
    if (writer) {
        struct actor now = residents_actor(spools->residents, writer->pid);
        spool.writer = *writer;
        spool.writer.has_exited = now.has_exited || g_strcmp0(now.comm, writer->comm) != 0;
    }
    g_array_append_val(account->spools, spool);
}

static void keep_familiar(const Spools *spools, GArray *files)
{
    for (unsigned i = files->len; i--;) {
        const struct tmpfs_file *file = &g_array_index(files, struct tmpfs_file, i);
        if (!writer_of(spools, file->number) &&
            !(spools->files && tmpfs_is_among(spools->files, file)))
            g_array_remove_index(files, i);
    }
}

static GArray *search_for_account(Spools *spools, const struct charge *charge)
{
    GArray *files = tenant_exists(spools->tenant) ? search(spools, charge, true) : nullptr;

    // It may also have been removed in mid-search.
    if (!files || !tenant_exists(spools->tenant)) {
        g_clear_pointer(&files, g_array_unref);
        files = search(spools, charge, true);
        keep_familiar(spools, files);
    }
    return files;
}

static int largest_first(const void *left, const void *right)
{
    return COMPARE(((const struct spool *)right)->bytes.value,
                   ((const struct spool *)left)->bytes.value);
}

void spools_describe(Spools *spools, Account *account)
{
    const struct charge *charge = &account->standing.charge;

    if (charge->of[CHARGE_SHMEM] < CHARGE_NOISE)
        return;
    int64_t start = clock_now();
    bool is_killed = account->occasion == OCCASION_KILL;
    // Kills may come faster than a search ends, and then the last one has to do.
    bool is_rested = !is_killed || start >= spools->next_search_for_kill;
    g_autoptr(GArray) files = is_rested ? search_for_account(spools, charge)
                                        : g_array_new(false, false, sizeof(struct tmpfs_file));
    int64_t missing = charge->of[CHARGE_SHMEM] - tmpfs_sum(files) + 4 * CHARGE_NOISE;
    array_each(struct tmpfs_file, file, files)
        add_spool(spools, file, account);
    if (is_killed && spools->files) {
        array_each(struct tmpfs_file, file, spools->files) {
            if (tmpfs_is_among(files, file) || tmpfs_paid(file) > missing)
                continue;
            missing -= tmpfs_paid(file);
            add_spool(spools, file, account);
        }
    }
    if (is_killed && is_rested) {
        spools->next_search_for_kill = ration_next(start, RATION_AT_KILLS);
        g_clear_pointer(&spools->files, g_array_unref);
        spools->files = g_steal_pointer(&files);
    }
    g_array_sort(account->spools, largest_first);
    if (!spools->is_whole)
        notices_add(
            account->notices, "tmpfs_search_cut",
            "there are too many mounts, files or levels of folders to look at them all, so a large "
            "one may be missing");
}
