// The life of a watched process, and the scan that brings it up to date.
#include "trace/watched.h"

#include "base/scope.h"
#include "proc/process.h"
#include "trace/sampled.h"

#define RESCAN_SOONEST (200 * MICROSECOND)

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
        Link *link = how == EVENT_EXEC ? g_steal_pointer(&use->link) : nullptr;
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

void watched_ask_scan(struct watch *watch, struct watched *watched)
{
    watched->needs_scan = true;
    g_hash_table_add(watch->unsettled, watched);
}

struct watched *watched_new(struct watch *watch, const struct process_identity *identity,
                            struct watched *parent, enum event_type how)
{
    struct watched *watched = g_new0(struct watched, 1);

    watched->identity = *identity;
    watched->uses = g_ptr_array_new_with_free_func(use_free);
    watched_ask_scan(watch, watched);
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
    watched_ask_scan(watch, watched);
}

void watched_free(struct watch *watch, struct watched *watched)
{
    watched_detach(watch, watched);
    sampled_release(watched->sampled);
    governor_release(watch->governor, watched->identity.id);
    kernel_put_mappings(watch->kernel, watched->identity.id, nullptr);
    g_hash_table_remove(watch->unsettled, watched);
    g_hash_table_remove(watch->processes, GUINT_TO_POINTER(watched->identity.id));
    g_ptr_array_unref(watched->uses);
    g_free(watched);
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
        if (use->file->lacks_room && (watched->wants_stacks || has_sites(use->file)))
            ledger_notice(
                watch->ledger, id, "no_room",
                "the kernel had no room for the tables of %s, so stacks are cut there, and "
                "any allocator in it may count calls twice; name fewer processes",
                use->file->path);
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
                                      : nullptr;
        if (choice && g_str_has_prefix(choice, "mimalloc"))
            ledger_notice(watch->ledger, id, "not_covered",
                          "with PYTHONMALLOC=mimalloc its objects are not counted; unset it");
    }
    ledger_retract(watch->ledger, id, "no_allocator");
    if (!has_allocator && !watched_note_obstacle(watch, watched))
        ledger_notice(watch->ledger, id, "no_allocator",
                      "no allocator found (%s), so only its RSS can be shown; keep the "
                      "symbols of a 64-bit build, or link malloc dynamically",
                      problem);
}

bool watched_prepare(struct watch *watch, struct watched *watched)
{
    kernel_steer(watch->kernel, &watched->identity, COMMAND_RESCANNED, 0, nullptr);
    if (!watched_update_uses(watch, watched))
        return false;
    if (watched->wants_stacks) {
        pointers_each(struct use, use, watched->uses)
            files_load_table(watch->files, use->file);
        watched_set_interpreter(watch, watched);
        kernel_steer(watch->kernel, &watched->identity, COMMAND_SET_STACKS, true, nullptr);
    }
    return true;
}

bool watched_scan(struct watch *watch, struct watched *watched, bool may_link)
{
    bool linked = false, can_trap = false;

    g_hash_table_add(watch->unsettled, watched);
    watched->needs_scan = false;
    watched->rescan_at = NEVER;
    if (!watched_prepare(watch, watched))
        return watched->awaits_links = false;
    if (kernel_settings(watch->kernel)->has_no_probes) {
        ledger_add_allocators(watch->ledger, watched->identity.id, LAYER_BIT(LAYER_TOUCH), nullptr);
        return false;
    }
    watched_find_startup_files(watched);
    watched_find_own_sampler(watch, watched);
    if (!watched_offer_sampler(watch, watched, may_link))
        return watched->awaits_links = false;
    describe(watch, watched);

    watched->awaits_links = false;
    pointers_each(struct use, use, watched->uses) {
        if (!use->mappings->len)
            continue;
        watched_drop_stale_link(watch, watched, use);
        if (wants_sites(watched, use->file)) {
            linked |= watched_probe(watch, watched, use, may_link);
            can_trap |= use_is_linked(use);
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
