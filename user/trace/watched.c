#include "trace/watched.h"

#include "base/clock.h"
#include "base/scope.h"
#include "kernel/features.h"
#include "proc/process.h"

// Each probed page becomes a private copy, charged to the process, and it needs some room to live.
#define SPARE_MEMORY (1 << 20)
#define RESCAN_SOONEST (200 * MICROSECOND)
#define RESCAN_LATEST (10 * SECOND)

static bool has_sites(const struct known_file *file)
{
    return file->plan && file->plan->sites->len;
}

static struct use *add_use(struct watched *watched, struct use use)
{
    struct use *copy = g_memdup2(&use, sizeof(use));
    g_ptr_array_add(watched->uses, copy);
    return copy;
}

static void inherit(struct watched *child, struct watched *parent, enum event_type how)
{
    pointers_each(struct use, use, parent->uses) {
        // A link follows its pid through exec, and fires again if the file is mapped again.
        Link *link = how == EVENT_EXEC ? g_steal_pointer(&use->link) : NULL;
        bool was_armed = how == EVENT_FORK && use->was_armed;
        if (link || was_armed) {
            add_use(child, (struct use){.file = use->file, .link = link, .was_armed = was_armed});
            use->file->users++;
        }
    }
    child->wants_stacks = parent->wants_stacks;
}

struct watched *watched_new(struct watch *watch, const struct process_identity *identity,
                            struct watched *parent, enum event_type how)
{
    struct watched *watched = g_new0(struct watched, 1);

    watched->identity = *identity;
    watched->uses = g_ptr_array_new_with_free_func(g_free);
    watched->needs_scan = true;
    watched->born = clock_now();
    watched->rescan_at = NEVER;
    if (parent)
        inherit(watched, parent, how);
    governor_adopt(watch->governor, identity);
    g_hash_table_insert(watch->processes, GUINT_TO_POINTER(identity->id), watched);
    return watched;
}

static void unlink_use(struct watch *watch, const struct watched *watched, struct use *use)
{
    governor_retire(watch->governor, watched->identity.id, use->file->record.id);
    uprobes_detach(kernel_uprobes(watch->kernel), g_steal_pointer(&use->link));
    use->placed = use->was_armed = false;
}

void watched_detach(struct watch *watch, struct watched *watched)
{
    pointers_each(struct use, use, watched->uses)
        if (has_sites(use->file))
            unlink_use(watch, watched, use);
    watched->needs_scan = true;
}

void watched_free(struct watch *watch, struct watched *watched)
{
    watched_detach(watch, watched);
    governor_release(watch->governor, watched->identity.id);
    pointers_each(struct use, use, watched->uses)
        files_release(use->file);
    g_hash_table_remove(watch->processes, GUINT_TO_POINTER(watched->identity.id));
    g_ptr_array_unref(watched->uses);
    g_free(watched);
}

static struct use *use_of(const struct watched *watched, uint64_t inode)
{
    pointers_each(struct use, use, watched->uses)
        if (use->file->inode == inode)
            return use;
    return NULL;
}

// False if the process is no longer the one that we know.
static bool update_uses(struct watch *watch, struct watched *watched)
{
    int pid = (int)watched->identity.pid;
    g_autoptr(GArray) mappings = kernel_list_code(watch->kernel, pid);
    g_autoptr(GHashTable) mapped = g_hash_table_new(NULL, NULL);
    struct process_state state;

    ledger_retract(watch->ledger, watched->identity.id, "unreadable_file");
    if (!mappings->len ||
        g_array_index(mappings, struct code_mapping, 0).process != watched->identity.id ||
        !kernel_read_process(watch->kernel, &watched->identity, &state))
        return false;
    array_each(struct code_mapping, mapping, mappings) {
        struct use *use = use_of(watched, mapping->inode);
        struct known_file *file = use ? NULL : files_acquire(watch->files, pid, mapping);
        if (file)
            use = add_use(watched, (struct use){.file = file});
        if (!use)
            ledger_notice(
                watch->ledger, watched->identity.id, "unreadable_file",
                "a file that it has mapped cannot be opened (an overlay may have replaced "
                "it), so any allocator in that file is not counted");
        if (use && g_hash_table_add(mapped, use) && use->base != mapping->start - mapping->offset) {
            use->base = mapping->start - mapping->offset;
            use->placed = use->pausable = false;
        }
    }
    for (unsigned i = watched->uses->len; i--;) {
        struct use *use = watched->uses->pdata[i];
        if (g_hash_table_contains(mapped, use))
            continue;
        use->base = 0;
        use->placed = use->pausable = false;
        if (has_sites(use->file))
            governor_retire(watch->governor, watched->identity.id, use->file->record.id);
        // A link is kept for the file's return, since making one holds up every fork on the host.
        if (!use->link) {
            files_release(use->file);
            g_ptr_array_remove_index(watched->uses, i);
        }
    }
    return true;
}

static void refuse(struct watch *watch, const struct watched *watched, struct use *use,
                   const char *code, const char *reason)
{
    use->refused = true;
    ledger_notice(watch->ledger, watched->identity.id, code, "calls to %s are not counted: %s",
                  use->file->path, reason);
}

static bool has_room(const struct watch *watch, const struct watched *watched,
                     const struct known_file *file)
{
    uint64_t needed = (uint64_t)file->plan->sites->len * getpagesize() + SPARE_MEMORY;
    return cgroup_memory_of(watch->cgroups, (int)watched->identity.pid).room >= needed;
}

// A shared link puts breakpoints in every process that maps the file, known to us yet or not.
static bool can_share(const struct watch *watch, const struct known_file *file)
{
    if (!watch->shares_links || file->never_share)
        return false;
    table_each(struct watched, other, watch->processes) {
        const struct use *use = use_of(other, file->inode);
        if (use && (use->link || !has_room(watch, other, file)))
            return false;
    }
    return true;
}

static void make_link(struct watch *watch, struct watched *watched, struct use *use)
{
    struct known_file *file = use->file;
    g_autoptr(GError) error = NULL;

    if (!has_room(watch, watched, file)) {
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
    bool shared = can_share(watch, file);
    struct uprobe_request request = {file->fd, file->offsets, file->cookies, file->plan->sites->len,
                                     shared ? 0 : (int)watched->identity.pid};
    Link *link = uprobes_attach(kernel_uprobes(watch->kernel), &request, &error);
    file->never_share = !shared;
    *(shared ? &file->shared_link : &use->link) = link;
    use->placed = false;
    if (!link)
        refuse(watch, watched, use, "attach_failed", error->message);
    // Every other process with the file, heapsnoop included, now has breakpoints to be governed.
    table_each(struct watched, other, watch->processes)
        other->needs_scan |= shared && link && other != watched && use_of(other, file->inode);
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
        struct placed_site site = {use->base + planned->site.place.at, planned->first_byte,
                                   kernel_site_activity(watch->kernel, *cookie++)};
        g_array_append_val(sites, site);
    }
    enum placement placement = governor_place(watch->governor, watched->identity.id,
                                              use->file->record.id, sites, cover, use->pausable);
    use->placed = cover != COVER_NONE;
    use->was_armed = use->placed && placement != PLACED_NOT;
    return placement;
}

static bool is_alive(const struct watch *watch, const struct watched *watched)
{
    g_autoptr(GArray) mappings = kernel_list_code(watch->kernel, (int)watched->identity.pid);
    return mappings->len &&
           g_array_index(mappings, struct code_mapping, 0).process == watched->identity.id;
}

static void note_blind_time(struct watch *watch, struct watched *watched, const struct use *use)
{
    if (!watched->blind_since)
        return;
    ledger_retract(watch->ledger, watched->identity.id, "unwatched_gap");
    ledger_notice(
        watch->ledger, watched->identity.id, "unwatched_gap",
        "calls to %s in its first %.1f ms, before the probes were in place, are not counted",
        use->file->soname, (double)(clock_now() - watched->blind_since) / MILLISECOND);
}

// Where another malloc takes the C library's place, that one is named only once it has had a call.
static uint32_t layers_in_use(const struct watched *watched, const struct use *use)
{
    pointers_each(struct use, other, watched->uses)
        if (other->base && other->file->plan && other->file->plan->interposes)
            return use->file->plan->layers & ~LIBC_LAYERS;
    return use->file->plan->layers;
}

// Returns whether it made a link.
static bool probe(struct watch *watch, struct watched *watched, struct use *use, bool may_link)
{
    bool needs_link = !is_linked(use) && !use->refused && !watch->suspended &&
                      watched->identity.id != kernel_self(watch->kernel)->id;

    watched->awaits_links |= needs_link && !may_link;
    if (needs_link && may_link)
        make_link(watch, watched, use);
    if (use->placed)
        return false;

    enum placement placement = place(watch, watched, use);
    if (!is_linked(use))
        return false;
    ledger_add_allocators(watch->ledger, watched->identity.id, layers_in_use(watched, use), NULL);
    if (placement == PLACED_NOT && is_alive(watch, watched))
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
        if (!use->base)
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

// Every trap walks every link on its site.
static unsigned count_links(const struct watch *watch)
{
    return watch->shares_links ? 0 : g_hash_table_size(watch->processes) - 2;
}

bool watched_prepare(struct watch *watch, struct watched *watched)
{
    kernel_steer(watch->kernel, &watched->identity, COMMAND_RESCANNED, 0, NULL);
    if (!update_uses(watch, watched))
        return false;
    if (watched->wants_stacks) {
        pointers_each(struct use, use, watched->uses)
            files_load_table(watch->files, use->file);
        kernel_steer(watch->kernel, &watched->identity, COMMAND_SET_STACKS, true, NULL);
    }
    return true;
}

bool watched_scan(struct watch *watch, struct watched *watched, bool may_link)
{
    bool linked = false;

    watched->needs_scan = false;
    watched->rescan_at = NEVER;
    if (!watched_prepare(watch, watched))
        return watched->awaits_links = false;
    watched_find_startup_files(watched);
    describe(watch, watched);
    kernel_steer(watch->kernel, &watched->identity, COMMAND_SET_LINKS, count_links(watch), NULL);

    // Before the links, or the governor might pause a breakpoint that we have yet to see.
    if (watched->is_muted && may_link)
        governor_mute(watch->governor, watched->identity.id, watched->is_muted = false);
    watched->awaits_links = false;
    pointers_each(struct use, use, watched->uses)
        if (use->base && has_sites(use->file))
            linked |= probe(watch, watched, use, may_link);
    // A child that waits for its links would trap on its parent's breakpoints for nothing.
    bool is_linked_at_all = false, can_trap = false;
    pointers_each(struct use, use, watched->uses) {
        is_linked_at_all |= is_linked(use);
        can_trap |= is_linked(use) && use->base;
    }
    if (watched->awaits_links && !is_linked_at_all)
        governor_mute(watch->governor, watched->identity.id, watched->is_muted = true);
    if (!can_trap)
        watched->rescan_at =
            clock_now() + CLAMP(clock_now() - watched->born, RESCAN_SOONEST, RESCAN_LATEST);
    return linked;
}

// From now on the file gets a link for each process, so that one process can be left out.
static void stop_sharing(struct watch *watch, struct known_file *file)
{
    table_each(struct watched, watched, watch->processes) {
        struct use *use = use_of(watched, file->inode);
        if (use) {
            unlink_use(watch, watched, use);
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
        if (!use->base || !is_linked(use) || use->pausable != pausable)
            continue;
        if (use->file->shared_link)
            stop_sharing(watch, use->file);
        unlink_use(watch, watched, use);
        refuse(watch, watched, use, "over_budget", reason);
        dropped = true;
    }
    return dropped;
}

void watched_restrain(struct watch *watch, struct watched *watched)
{
    bool has_new_charges = false;

    // It may only be that the loader had not finished when we last looked.
    if (!update_uses(watch, watched))
        return;
    watched_find_startup_files(watched);
    pointers_each(struct use, use, watched->uses)
        has_new_charges |= use->base && is_linked(use) && !use->placed;
    if (has_new_charges)
        watched_scan(watch, watched, false);
    else if (!drop_probes(watch, watched, false,
                          "it went over budget, and a library from dlopen cannot be paused safely; "
                          "--exact counts them whatever it costs") &&
             !features_can_write_code())
        drop_probes(watch, watched, true,
                    "it went over budget, and this kernel does not let probes be paused; --exact "
                    "counts them whatever it costs");
}
