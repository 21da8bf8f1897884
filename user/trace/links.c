// Chooses which of a file's sites a process gets probes on.
#include "trace/watched.h"

#include "base/scope.h"

#include <errno.h>

#define ALL_ALLOCATORS (LAYER_BIT(LAYER_MMAP) - 1)

bool watched_wants_site(const struct watched *watched, const struct site *site)
{
    if (site->probe)
        return site->flags & SITE_OUR_SAMPLER ? watched->sampled != nullptr
                                              : watched->has_own_sampler;
    return (site->flags & SITE_FREES_CODE) || !(watched->hooked_layers & LAYER_BIT(site->layer));
}

static Link *attach(struct watch *watch, const struct watched *watched,
                    const struct known_file *file, struct uprobe_request request, Link *link,
                    GError **error)
{
    const GArray *sites = file->plan->sites;
    g_autofree uint64_t *offsets = g_new(uint64_t, sites->len),
                        *cookies = g_new(uint64_t, sites->len);
    g_autofree uint64_t *semaphores = g_new(uint64_t, sites->len);

    for (unsigned i = 0; i < sites->len; i++) {
        const struct planned_site *planned = &g_array_index(sites, struct planned_site, i);
        if (!watched_wants_site(watched, &planned->site) ||
            (request.on_return && !site_takes_return_probe(&planned->site)))
            continue;
        offsets[request.count] = file->offsets[i];
        cookies[request.count] = file->cookies[i] | (request.on_return ? COOKIE_RETURN : 0);
        semaphores[request.count++] = planned->semaphore;
    }
    request.offsets = offsets;
    request.cookies = cookies;
    request.semaphores = semaphores;
    Uprobes *uprobes = kernel_uprobes(watch->kernel);
    return link ? uprobes_extend(uprobes, link, &request, error)
                : uprobes_attach(uprobes, &request, error);
}

Link *watched_attach(struct watch *watch, const struct watched *watched,
                     const struct known_file *file, bool shared, GError **error)
{
    struct uprobe_request request = {.file = file->fd,
                                     .pid = shared ? 0 : (int)watched->identity.pid};
    struct process_state state;

    // Its files may have taken so long to study that its pid is now another's.
    if (!shared && !kernel_read_process(watch->kernel, &watched->identity, &state)) {
        g_set_error_literal(error, HEAPSNOOP_ERROR, ESRCH, g_strerror(ESRCH));
        return nullptr;
    }
    Link *link = attach(watch, watched, file, request, nullptr, error);

    // Last, so that no block is recorded before its free can be seen.
    request.on_return = true;
    return link ? attach(watch, watched, file, request, link, error) : nullptr;
}

void watched_find_own_sampler(struct watch *watch, struct watched *watched)
{
    bool has_samples = false, has_probes = false;

    pointers_each(struct use, use, watched->uses) {
        const struct plan *plan = use->mappings->len ? use->file->plan : nullptr;
        has_samples |= plan && plan->has_samples && !plan->is_sampler;
        has_probes |= plan && plan->layers && use->placed;
    }
    // A link for all would count its calls a second time, and --exact asks for every one.
    if (!has_samples || has_probes || watched->hooked_layers || watch->shares_links ||
        !watch->has_budget)
        return;
    watched->has_own_sampler = true;
    watched->hooked_layers = ALL_ALLOCATORS;
}

void watched_follow_blocks(struct watch *watch, const struct watched *watched,
                           const struct use *use)
{
    const struct settings *settings = kernel_settings(watch->kernel);
    const struct plan *plan = use->file->plan;
    uint32_t id = watched->identity.id;

    if (id == kernel_self(watch->kernel)->id)
        return;
    if (watched->has_own_sampler && plan->has_samples && settings->follows_blocks) {
        ledger_set_sampling(watch->ledger, id, 0);
        ledger_notice(watch->ledger, id, "own_sampler",
                      "its figures come from the otel_memory probes in %s, and cover what those "
                      "sample; --exact probes its allocator instead",
                      use->file->path);
    }
    array_each(struct planned_site, planned, plan->sites)
        if (planned->site.layer != LAYER_MMAP && (planned->site.flags & SITE_FOLLOWED) &&
            watched_wants_site(watched, &planned->site))
            heaps_follow(ledger_heaps(watch->ledger), &watched->identity, FOLLOW_PROBES);
}
