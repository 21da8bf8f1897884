// Decides whether and when a process gets probes on a file, and checks that they arrived.
#include "trace/watched.h"

#include "base/nofile.h"
#include "base/scope.h"
#include "proc/process.h"
#include "trace/sampled.h"

#include <errno.h>

// Each probed page becomes a private copy, charged to the process, and it needs some room to live.
#define SPARE_MEMORY (1 << 20)
// Closing one link for each of N processes takes the kernel N^3 steps, with every fork on the host
// held up. So under a budget a crowd gets links only where it runs, and only so many.
#define CROWD 200
#define MOST_OWN_LINKS 256
#define LEAST_AGE_IN_CROWD (100 * MILLISECOND)

void watched_refuse(struct watch *watch, const struct watched *watched, struct use *use,
                    const char *code, const char *reason)
{
    use->refused = true;
    ledger_notice(watch->ledger, watched->identity.id, code, "calls to %s are not counted: %s",
                  use->file->path, reason);
}

static bool has_room(const struct watch *watch, const struct watched *watched,
                     const struct known_file *file, unsigned processes)
{
    uint64_t needed = (uint64_t)file->plan->sites->len * getpagesize() * processes + SPARE_MEMORY;
    return cgroup_memory_of(watch->cgroups, (int)watched->identity.pid).room >= needed;
}

// A shared link puts breakpoints in every process that maps the file, all at once.
static bool can_share(const struct watch *watch, const struct known_file *file)
{
    g_autoptr(GHashTable) users =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr); // by cgroup

    if (!watch->shares_links || file->never_share || file->own_links)
        return false;
    table_each(struct watched, other, watch->processes) {
        char *cgroup = watched_use_of(other, file->inode)
                           ? cgroup_of(watch->cgroups, (int)other->identity.pid)
                           : nullptr;
        if (!cgroup)
            continue;
        unsigned count = GPOINTER_TO_UINT(g_hash_table_lookup(users, cgroup)) + 1;
        g_hash_table_replace(users, cgroup, GUINT_TO_POINTER(count));
        if (!has_room(watch, other, file, count))
            return false;
    }
    return true;
}

static void note_blind_time(struct watch *watch, struct watched *watched, const struct use *use)
{
    // A fork has had its parent's hooks all along, so it is blind to mappings alone.
    bool was_hooked = watched->sampled && watched->sampled->hooks == HOOKS_WHOLE &&
                      !(use->file->plan->layers & ~watched->hooked_layers);
    const char *callee = use->file->plan->is_sampler ? "its allocator" : use->file->soname;

    if (!watched->blind_since)
        return;
    ledger_retract(watch->ledger, watched->identity.id, "unwatched_gap");
    ledger_notice(watch->ledger, watched->identity.id, "unwatched_gap",
                  "calls to %s in the %.1f ms before its probes were in place are not counted",
                  was_hooked ? "mmap" : callee,
                  (double)(clock_now() - watched->blind_since) / MILLISECOND);
}

// A link for one process puts breakpoints in its memory, which after vfork is still its parent's.
static bool has_strangers_memory(const struct watch *watch, const struct watched *watched)
{
    struct proc_stat stat;

    if (!watched->identity.borrows_memory || watch->shares_links ||
        !proc_stat_of((int)watched->identity.pid, &stat))
        return false;
    table_each(struct watched, other, watch->processes)
        if ((int)other->identity.pid == stat.parent)
            return false;
    return true;
}

static void make_link(struct watch *watch, struct watched *watched, struct use *use)
{
    struct known_file *file = use->file;
    g_autoptr(GError) error = nullptr;

    if (has_strangers_memory(watch, watched)) {
        watched_refuse(watch, watched, use, "not_covered",
                       "it shares its memory with its parent, which is not a target");
        return;
    }
    if (!has_room(watch, watched, file, 1)) {
        file->never_share = true;
        watched_refuse(
            watch, watched, use, "memory_limit",
            "the probed pages could push its cgroup over its memory limit; raise the limit by 2M");
        return;
    }
    if (!files_is_unchanged(watch->files, file)) {
        if (!watched_note_obstacle(watch, watched))
            watched_refuse(watch, watched, use, "file_changed",
                           "the file has changed since it was mapped");
        return;
    }
    // Only a process that we have given our sampler, and its forks, have that file.
    bool shared = file->plan->is_sampler || can_share(watch, file);
    // Or the governor might pause a new breakpoint, as an inherited one, before we have seen it.
    governor_retire(watch->governor, watched->identity.id, file->record.id);
    Link *link = watched_attach(watch, watched, file, shared, &error);
    use->skipped_layers = watched->hooked_layers;
    file->never_share = !shared;
    file->own_links += link && !shared;
    *(shared ? &file->shared_link : &use->link) = link;
    use->placed = false;
    use->refused = !link;
    if (!link && error->code == ESRCH) // it has just ended
        note_blind_time(watch, watched, use);
    else if (!link)
        watched_refuse(watch, watched, use, "attach_failed",
                       error->code == EMFILE ? NOFILE_RAN_OUT : error->message);
    // Every other process with the file, heapsnoop included, now has breakpoints to be governed.
    table_each(struct watched, other, watch->processes)
        if (shared && link && other != watched && watched_use_of(other, file->inode))
            watched_ask_scan(watch, other);
}

static enum placement place(struct watch *watch, const struct watched *watched, struct use *use)
{
    g_autoptr(GArray) sites = g_array_new(false, false, sizeof(struct placed_site));
    enum cover cover = !use_is_linked(use)            ? COVER_NONE
                       : use->was_armed && !use->link ? COVER_INHERITED
                                                      : COVER_LINKED;

    const uint64_t *cookie = use->file->cookies;
    array_each(struct planned_site, planned, use->file->plan->sites) {
        struct placed_site site = {use_address_of(use, planned->site.place.at), planned->first_byte,
                                   kernel_site_activity(watch->kernel, *cookie++)};
        if (!planned->site.probe && watched_wants_site(watched, &planned->site))
            g_array_append_val(sites, site);
    }
    enum placement placement = governor_place(watch->governor, watched->identity.id,
                                              use->file->record.id, sites, cover, use->pausable);
    use->placed = cover != COVER_NONE;
    use->was_armed = use->placed && placement != PLACED_NOT;
    return placement;
}

// Where another malloc takes the C library's place, that one is named only once it has had a call.
static uint32_t layers_in_use(const struct watched *watched, const struct use *use)
{
    uint32_t layers = use->file->plan->layers;

    pointers_each(struct use, other, watched->uses)
        if (other->mappings->len && other->file->plan && other->file->plan->interposes)
            layers &= ~LIBC_LAYERS;
    return layers;
}

// Whether a process that needs a link gets it now. If not, it is dormant or awaits its turn.
static bool is_due(struct watch *watch, struct watched *watched, const struct use *use,
                   bool may_link)
{
    uint32_t id = watched->identity.id;
    bool in_crowd = watch->has_budget && (!watch->shares_links || use->file->never_share) &&
                    g_hash_table_size(watch->processes) > CROWD;

    if (in_crowd && watched->liveliness == UNPROVEN) {
        kernel_steer(watch->kernel, &watched->identity, COMMAND_SET_DORMANT, 0, nullptr);
        // One that is on a CPU already may not pass through the scheduler for a long time.
        watched->liveliness = proc_is_runnable((int)watched->identity.pid) ? ACTIVE : DORMANT;
    }
    if (in_crowd && watched->liveliness == DORMANT) {
        ledger_add_allocators(watch->ledger, id, layers_in_use(watched, use), nullptr);
        if (watched->blind_since)
            note_blind_time(watch, watched, use);
        return false;
    }
    bool is_full = in_crowd && use->file->own_links >= MOST_OWN_LINKS;
    bool is_too_young =
        in_crowd && watched->blind_since && clock_now() - watched->born < LEAST_AGE_IN_CROWD;
    if (may_link && !is_full && !is_too_young)
        return true;
    ledger_retract(watch->ledger, id, "unwatched_gap");
    ledger_notice(watch->ledger, id, "unwatched_gap", "%s",
                  is_full
                      ? "too many processes have probes of their own, so its calls are not "
                        "counted; name fewer, or run on the whole host"
                      : "it is waiting its turn for probes, and its calls so far are not counted");
    watched->awaits_links = !is_full;
    watched->rescan_at = is_full ? clock_now() + RESCAN_LATEST : NEVER;
    return false;
}

void watched_drop_stale_link(struct watch *watch, const struct watched *watched, struct use *use)
{
    if (use->link && ((use->skipped_layers ^ watched->hooked_layers) & use->file->plan->layers)) {
        watched_unlink(watch, watched, use);
        uprobes_wait(kernel_uprobes(watch->kernel));
    }
}

bool watched_probe(struct watch *watch, struct watched *watched, struct use *use, bool may_link)
{
    bool needs_link = !use_is_linked(use) && !use->refused && !watch->suspended &&
                      watched->identity.id != kernel_self(watch->kernel)->id;

    if (needs_link && is_due(watch, watched, use, may_link))
        make_link(watch, watched, use);
    if (use->placed)
        return false;

    enum placement placement = place(watch, watched, use);
    if (!use_is_linked(use))
        return false;
    ledger_add_allocators(watch->ledger, watched->identity.id, layers_in_use(watched, use),
                          nullptr);
    watched_follow_blocks(watch, watched, use);
    if (placement == PLACED_NOT)
        kernel_steer(watch->kernel, &watched->identity, COMMAND_DOUBT, DOUBT_PROBES, nullptr);
    if (placement == PLACED_NOT && watched_is_alive(watch, watched) &&
        !watched_note_obstacle(watch, watched))
        ledger_notice(
            watch->ledger, watched->identity.id, "probes_missing",
            "the kernel did not put every probe in %s (its code may be writable or in huge "
            "pages), so counts are short",
            use->file->path);
    else if (needs_link || placement == PLACED_RESUMED)
        note_blind_time(watch, watched, use);
    return needs_link;
}

void watched_count_links(struct watch *watch, struct watched *watched)
{
    unsigned links = 0;

    pointers_each(struct use, use, watched->uses)
        links = MAX(links, use->link ? use->file->own_links - 1 : 0);
    if (links != watched->links)
        kernel_steer(watch->kernel, &watched->identity, COMMAND_SET_LINKS, links, nullptr);
    watched->links = links;
}
