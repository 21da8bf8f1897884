#include "trace/watched.h"

#include "base/clock.h"
#include "base/scope.h"
#include "kernel/features.h"
#include "patch/space.h"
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
#define RESCAN_SOONEST (200 * MICROSECOND)
#define RESCAN_LATEST (10 * SECOND)

static bool has_sites(const struct known_file *file)
{
    return file->plan && file->plan->sites->len;
}

static bool wants_sites(const struct watched *watched, const struct known_file *file)
{
    if (!file->plan)
        return false;
    array_each(struct planned_site, planned, file->plan->sites)
        if (watched_wants_site(watched, &planned->site))
            return true;
    return false;
}

static void inherit(struct watched *child, struct watched *parent, enum event_type how)
{
    pointers_each(struct use, use, parent->uses) {
        // A link follows its pid through exec, and fires again if the file is mapped again.
        Link *link = how == EVENT_EXEC ? g_steal_pointer(&use->link) : NULL;
        bool was_armed = how == EVENT_FORK && use->was_armed;
        if (link || was_armed) {
            struct use *copy = watched_add_use(child, use->file);
            copy->link = link;
            copy->skipped_layers = use->skipped_layers;
            copy->was_armed = was_armed;
            use->file->users++;
        }
    }
    child->wants_stacks = parent->wants_stacks;
    child->hooked_layers = how == EVENT_FORK ? parent->hooked_layers : 0;
    child->has_own_sampler = how == EVENT_FORK && parent->has_own_sampler;
}

struct watched *watched_new(struct watch *watch, const struct process_identity *identity,
                            struct watched *parent, enum event_type how)
{
    struct watched *watched = g_new0(struct watched, 1);

    watched->identity = *identity;
    watched->uses = g_ptr_array_new_with_free_func(use_free);
    watched->needs_scan = true;
    watched->born = clock_now();
    watched->rescan_at = NEVER;
    if (parent)
        inherit(watched, parent, how);
    // Claims go by pid, so the program that it replaces must give up its own first.
    if (parent && how != EVENT_FORK)
        governor_release(watch->governor, parent->identity.id);
    governor_adopt(watch->governor, identity);
    g_hash_table_insert(watch->processes, GUINT_TO_POINTER(identity->id), watched);
    return watched;
}

void watched_detach(struct watch *watch, struct watched *watched)
{
    pointers_each(struct use, use, watched->uses)
        if (has_sites(use->file))
            watched_unlink(watch, watched, use);
    watched->needs_scan = true;
}

void watched_free(struct watch *watch, struct watched *watched)
{
    watched_detach(watch, watched);
    sampled_release(watched->sampled);
    governor_release(watch->governor, watched->identity.id);
    kernel_put_mappings(watch->kernel, watched->identity.id, NULL);
    g_hash_table_remove(watch->processes, GUINT_TO_POINTER(watched->identity.id));
    g_ptr_array_unref(watched->uses);
    g_free(watched);
}

static void refuse(struct watch *watch, const struct watched *watched, struct use *use,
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
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL); // by cgroup

    if (!watch->shares_links || file->never_share || file->own_links)
        return false;
    table_each(struct watched, other, watch->processes) {
        char *cgroup = watched_use_of(other, file->inode)
                           ? cgroup_of(watch->cgroups, (int)other->identity.pid)
                           : NULL;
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

    if (!watched->blind_since)
        return;
    ledger_retract(watch->ledger, watched->identity.id, "unwatched_gap");
    ledger_notice(watch->ledger, watched->identity.id, "unwatched_gap",
                  "calls to %s in the %.1f ms before its probes were in place are not counted",
                  was_hooked ? "mmap" : use->file->soname,
                  (double)(clock_now() - watched->blind_since) / MILLISECOND);
}

static void make_link(struct watch *watch, struct watched *watched, struct use *use)
{
    struct known_file *file = use->file;
    g_autoptr(GError) error = NULL;

    if (!has_room(watch, watched, file, 1)) {
        file->never_share = true;
        refuse(
            watch, watched, use, "memory_limit",
            "the probed pages could push its cgroup over its memory limit; raise the limit by 2M");
        return;
    }
    if (!files_is_unchanged(watch->files, file)) {
        refuse(watch, watched, use, "file_changed", "the file has changed since it was mapped");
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
        refuse(watch, watched, use, "attach_failed", error->message);
    // Every other process with the file, heapsnoop included, now has breakpoints to be governed.
    table_each(struct watched, other, watch->processes)
        other->needs_scan |=
            shared && link && other != watched && watched_use_of(other, file->inode);
}

static bool is_linked(const struct use *use)
{
    return use->link || use->file->shared_link;
}

static enum placement place(struct watch *watch, const struct watched *watched, struct use *use)
{
    g_autoptr(GArray) sites = g_array_new(false, false, sizeof(struct placed_site));
    enum cover cover = !is_linked(use)                ? COVER_NONE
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
        kernel_steer(watch->kernel, &watched->identity, COMMAND_SET_DORMANT, 0, NULL);
        // One that is on a CPU already may not pass through the scheduler for a long time.
        watched->liveliness = proc_is_running((int)watched->identity.pid) ? ACTIVE : DORMANT;
    }
    if (in_crowd && watched->liveliness == DORMANT) {
        ledger_add_allocators(watch->ledger, id, layers_in_use(watched, use), NULL);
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

// Returns whether it made a link.
static bool probe(struct watch *watch, struct watched *watched, struct use *use, bool may_link)
{
    if (use->link && ((use->skipped_layers ^ watched->hooked_layers) & use->file->plan->layers)) {
        watched_unlink(watch, watched, use);
        uprobes_wait(kernel_uprobes(watch->kernel));
    }
    bool needs_link = !is_linked(use) && !use->refused && !watch->suspended &&
                      watched->identity.id != kernel_self(watch->kernel)->id;

    if (needs_link && is_due(watch, watched, use, may_link))
        make_link(watch, watched, use);
    if (use->placed)
        return false;

    enum placement placement = place(watch, watched, use);
    if (!is_linked(use))
        return false;
    ledger_add_allocators(watch->ledger, watched->identity.id, layers_in_use(watched, use), NULL);
    watched_follow_blocks(watch, watched, use);
    if (placement == PLACED_NOT)
        kernel_steer(watch->kernel, &watched->identity, COMMAND_DOUBT, DOUBT_PROBES, NULL);
    if (placement == PLACED_NOT && watched_is_alive(watch, watched))
        ledger_notice(
            watch->ledger, watched->identity.id, "probes_missing",
            "the kernel did not put every probe in %s (its code may be writable or in huge "
            "pages), so counts are short",
            use->file->path);
    else if (needs_link || placement == PLACED_RESUMED)
        note_blind_time(watch, watched, use);
    return needs_link;
}

static void describe(struct watch *watch, const struct watched *watched)
{
    uint32_t id = watched->identity.id;
    const char *problem = "a stripped static program, or one with an allocator of its own";
    bool has_allocator = false;

    pointers_each(struct use, use, watched->uses) {
        const struct plan *plan = use->file->plan;
        if (!use->mappings->len)
            continue;
        if (!plan) {
            problem = use->pausable ? use->file->problem : problem;
            continue;
        }
        has_allocator |= plan->sites->len || plan->gap;
        ledger_add_allocators(watch->ledger, id, 0, plan->runtime);
        if (plan->gap)
            ledger_notice(watch->ledger, id, "not_covered", "%s: %s", use->file->path, plan->gap);
        g_autofree char *choice = !use->placed && (plan->layers & LAYER_BIT(LAYER_PYMALLOC))
                                      ? proc_environment((int)watched->identity.pid, "PYTHONMALLOC")
                                      : NULL;
        if (choice && g_str_has_prefix(choice, "mimalloc"))
            ledger_notice(watch->ledger, id, "not_covered",
                          "with PYTHONMALLOC=mimalloc its objects are not counted; unset it");
    }
    ledger_retract(watch->ledger, id, "no_allocator");
    if (!has_allocator)
        ledger_notice(watch->ledger, id, "no_allocator",
                      "no allocator found (%s), so only its RSS can be shown; keep the "
                      "symbols of a 64-bit build, or link malloc dynamically",
                      problem);
}

void watched_count_links(struct watch *watch, struct watched *watched)
{
    unsigned links = 0;

    pointers_each(struct use, use, watched->uses)
        links = MAX(links, use->link ? use->file->own_links - 1 : 0);
    if (links != watched->links)
        kernel_steer(watch->kernel, &watched->identity, COMMAND_SET_LINKS, links, NULL);
    watched->links = links;
}

bool watched_prepare(struct watch *watch, struct watched *watched)
{
    kernel_steer(watch->kernel, &watched->identity, COMMAND_RESCANNED, 0, NULL);
    if (!watched_update_uses(watch, watched))
        return false;
    if (watched->wants_stacks) {
        pointers_each(struct use, use, watched->uses)
            files_load_table(watch->files, use->file);
        watched_set_interpreter(watch, watched);
        kernel_steer(watch->kernel, &watched->identity, COMMAND_SET_STACKS, true, NULL);
    }
    return true;
}

bool watched_scan(struct watch *watch, struct watched *watched, bool may_link)
{
    bool linked = false, can_trap = false;

    watched->needs_scan = false;
    watched->rescan_at = NEVER;
    if (!watched_prepare(watch, watched))
        return watched->awaits_links = false;
    if (kernel_settings(watch->kernel)->has_no_probes) {
        ledger_add_allocators(watch->ledger, watched->identity.id, LAYER_BIT(LAYER_TOUCH), NULL);
        return false;
    }
    watched_find_startup_files(watched);
    watched_find_own_sampler(watch, watched);
    if (!watched_offer_sampler(watch, watched, may_link))
        return watched->awaits_links = false;
    describe(watch, watched);

    watched->awaits_links = false;
    pointers_each(struct use, use, watched->uses) {
        if (use->mappings->len && wants_sites(watched, use->file)) {
            linked |= probe(watch, watched, use, may_link);
            can_trap |= is_linked(use);
        }
    }
    watched_hook(watch, watched);
    watched_count_links(watch, watched);
    watched_set_interpreter(watch, watched);
    if (!can_trap && watched->liveliness != DORMANT && watched->rescan_at == NEVER)
        watched->rescan_at =
            clock_now() + CLAMP(clock_now() - watched->born, RESCAN_SOONEST, RESCAN_LATEST);
    return linked;
}

// From now on the file gets a link for each process, so that one process can be left out.
static void stop_sharing(struct watch *watch, struct known_file *file)
{
    table_each(struct watched, watched, watch->processes) {
        struct use *use = watched_use_of(watched, file->inode);
        if (use) {
            kernel_steer(watch->kernel, &watched->identity, COMMAND_DOUBT, DOUBT_PROBES, NULL);
            watched_unlink(watch, watched, use);
            watched->needs_scan = true;
            watched->blind_since = clock_now();
        }
    }
    file->never_share = true;
    uprobes_detach(kernel_uprobes(watch->kernel), g_steal_pointer(&file->shared_link));
    uprobes_wait(kernel_uprobes(watch->kernel));
}

static bool drop_probes(struct watch *watch, struct watched *watched, bool pausable,
                        const char *reason)
{
    bool dropped = false;

    pointers_each(struct use, use, watched->uses) {
        if (!use->mappings->len || !is_linked(use) || use->file->plan->is_sampler ||
            (use->pausable && !use->is_doubled &&
             !(watched->has_own_sampler && use->file->plan->has_samples)) != pausable)
            continue;
        if (use->file->shared_link)
            stop_sharing(watch, use->file);
        kernel_steer(watch->kernel, &watched->identity, COMMAND_DOUBT,
                     watched->has_own_sampler ? DOUBT_ALL : DOUBT_PROBES, NULL);
        watched_unlink(watch, watched, use);
        refuse(watch, watched, use, "over_budget", reason);
        dropped = true;
    }
    return dropped;
}

// Why none of its probes can be paused, or NULL.
static const char *obstacle_to_pausing(const struct watched *watched)
{
    auto_fd memory = space_open((int)watched->identity.pid);

    if (memory < 0 && (errno == EACCES || errno == EPERM))
        return "it went over budget, and heapsnoop may not open its memory to pause the probes; "
               "grant CAP_DAC_OVERRIDE, and lift any AppArmor or SELinux profile";
    return features_can_write_code()
               ? NULL
               : "it went over budget, and this kernel does not let probes be paused; --exact "
                 "counts them whatever it costs";
}

void watched_restrain(struct watch *watch, struct watched *watched)
{
    bool has_new_charges = false;
    const char *obstacle;

    // It may only be that the loader had not finished when we last looked.
    if (!watched_update_uses(watch, watched))
        return;
    watched_find_startup_files(watched);
    pointers_each(struct use, use, watched->uses)
        has_new_charges |= use->mappings->len && is_linked(use) && !use->placed;
    if (has_new_charges)
        watched_scan(watch, watched, false);
    else if (!drop_probes(watch, watched, false,
                          "it went over budget, and neither a library from dlopen nor a USDT probe "
                          "can be paused safely; "
                          "--exact counts them whatever it costs") &&
             (obstacle = obstacle_to_pausing(watched)))
        drop_probes(watch, watched, true, obstacle);
}
