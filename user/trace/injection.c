// Decides whether a process gets our sampler, and takes it through the steps: the sampler is
// mapped, then its probes are linked, and only then is it hooked in.
#include "trace/watched.h"

#include "base/clock.h"
#include "base/scope.h"
#include "patch/fitness.h"
#include "patch/space.h"
#include "proc/process.h"
#include "trace/sampled.h"

#include <string.h>

#define NEEDED_MEMORY (6 << 20)
#define LOADER_LIMIT (10 * SECOND)
#define LOADER_POLL_SOONEST (200 * MICROSECOND)
#define LOADER_POLL_LATEST (100 * MILLISECOND)
// A lazy binding that was under way can overwrite a hook, so the words are gone over once more.
#define SECOND_PASS_AFTER (100 * MILLISECOND)

static GArray *list_loaded(const struct watched *watched, bool is_starting)
{
    GArray *loaded = g_array_new(false, false, sizeof(struct loaded));
    const struct use *program = watched_program(watched);

    pointers_each(struct use, use, watched->uses) {
        const struct hook_plan *hooks = use->mappings->len ? files_hooks(use->file) : nullptr;
        if (hooks)
            g_array_append_val(loaded, ((struct loaded){hooks, use_bias(use), use == program,
                                                        use->pausable || is_starting}));
    }
    return loaded;
}

static void decline(struct watch *watch, struct watched *watched, const char *reason)
{
    watched->declined = g_intern_string(reason);
    watched->hooked_layers = 0;
    sampled_release(g_steal_pointer(&watched->sampled));
    ledger_notice(watch->ledger, watched->identity.id, "no_sampler",
                  "it is watched with probes, and not with the sampler: %s", reason);
}

static bool has_option(int pid, const char *option, const char *value)
{
    g_auto(GStrv) words = proc_arguments(pid);

    for (char **word = words; *word; word++)
        if (g_str_has_prefix(*word, option) &&
            !g_strcmp0((*word)[strlen(option)] ? *word + strlen(option) : word[1], value))
            return true;
    return false;
}

// Python writes its table afresh when it is told which allocator to use, and so drops any hook.
static bool check_python(const struct watched *watched, bool *has_objects, GError **error)
{
    int pid = (int)watched->identity.pid;
    bool is_python = false;

    pointers_each(struct use, use, watched->uses)
        is_python |=
            use->mappings->len && use->file->hooks && use->file->hooks->python_malloc.address;
    g_autofree char *choice = is_python ? proc_environment(pid, "PYTHONMALLOC") : nullptr;
    g_autofree char *mode = is_python ? proc_environment(pid, "PYTHONDEVMODE") : nullptr;

    *has_objects = !choice || !g_str_has_prefix(choice, "malloc");
    return !is_python || !*has_objects ||
           !((choice && *choice) || (mode && *mode) || has_option(pid, "-X", "dev")) ||
           fail(error, "PYTHONMALLOC or Python's development mode replaces its allocator; run it "
                       "without them");
}

static bool implant(struct watch *watch, struct watched *watched, int *memory, GError **error)
{
    g_autoptr(GArray) loaded = list_loaded(watched, watched->is_starting);
    struct hooking hooking = {.memory = *memory};
    bool with_python;

    if (!check_python(watched, &with_python, error) ||
        !hooking_choose(&hooking, loaded, with_python, error))
        return false;
    if (cgroup_memory_of(watch->cgroups, (int)watched->identity.pid).room < NEEDED_MEMORY)
        return fail(error, "its tables could push the cgroup over its memory limit; raise the "
                           "limit by 6M");
    watched->sampled =
        sampled_implant(watch->samplers, &watched->identity, &hooking, watched->is_starting, error);
    if (!watched->sampled)
        return false;
    *memory = -1;
    watched->hooked_layers = hooking.layers;
    return true;
}

static bool can_start(const struct watched *watched, int memory)
{
    g_autoptr(GArray) loaded = list_loaded(watched, watched->is_starting);
    const struct use *program = watched_program(watched);
    bool is_static = !program || !program->file->hooks || !program->file->hooks->is_dynamic;

    // While we hold it, only the thread that does so can make it call.
    return is_static || (hooking_can_start(memory, loaded, watched->is_starting) &&
                         (watched->is_starting || !fitness_is_held((int)watched->identity.pid)));
}

static bool has_allocator(const struct watched *watched)
{
    pointers_each(struct use, use, watched->uses)
        if (use->mappings->len && use->file->plan && use->file->plan->layers)
            return true;
    return false;
}

static bool refresh(struct watch *watch, struct watched *watched)
{
    if (!watched_prepare(watch, watched))
        return false;
    watched_find_startup_files(watched);
    return true;
}

bool watched_awaits_sampler(const struct watch *watch, const struct watched *watched)
{
    return watch->samplers && !watched->declined && !watched->has_own_sampler &&
           !watched->identity.borrows_memory &&
           watched->identity.id != kernel_self(watch->kernel)->id &&
           (!watched->sampled || watched->sampled->hooks != HOOKS_WHOLE);
}

bool watched_offer_sampler(struct watch *watch, struct watched *watched, bool may_link)
{
    g_autoptr(GError) error = nullptr;
    int64_t age = clock_now() - watched->born;

    if (!watched_awaits_sampler(watch, watched) || watch->suspended)
        return true;
    if (watched->sampled && watched->sampled->is_doubtful && !sampled_confirm(watched->sampled)) {
        sampled_release(g_steal_pointer(&watched->sampled));
        watched->hooked_layers = 0;
    }
    if (watched->sampled || !may_link)
        return true;

    auto_fd memory = space_open((int)watched->identity.pid);
    const char *obstacle = memory < 0 ? space_obstacle((int)watched->identity.pid) : nullptr;
    if (obstacle) {
        decline(watch, watched, obstacle);
        return true;
    }
    if (!can_start(watched, memory)) {
        if (age > LOADER_LIMIT)
            decline(watch, watched, "its loader did not finish, or it has no C library");
        else
            watched->rescan_at = clock_now() + CLAMP(age, LOADER_POLL_SOONEST, LOADER_POLL_LATEST);
        return watched->declined;
    }
    // The loader may have mapped more since we looked.
    if (!refresh(watch, watched))
        return false;
    if (implant(watch, watched, &memory, &error))
        return refresh(watch, watched);
    if (!watched_is_alive(watch, watched))
        return false;
    decline(watch, watched, error->message);
    if (!has_allocator(watched))
        ledger_retract(watch->ledger, watched->identity.id, "no_sampler");
    return true;
}

// Probes and hooks go by layer, so a second allocator of the same kind has neither.
static void note_unhooked(struct watch *watch, const struct watched *watched)
{
    const struct hooking *hooking = &watched->sampled->hooking;

    pointers_each(struct use, use, watched->uses) {
        const struct plan *plan = use->mappings->len ? use->file->plan : nullptr;
        if (!plan || !(plan->layers & hooking->layers))
            continue;
        if (use->is_doubled || (!use->pausable && use_bias(use) != hooking->biases[BANK_MALLOC] &&
                                use_bias(use) != hooking->biases[BANK_PYTHON]))
            ledger_notice(watch->ledger, watched->identity.id, "not_covered",
                          "%s: the sampler covers one copy of an allocator, and this is another; "
                          "--no-inject counts its calls",
                          use->file->path);
    }
}

static const struct use *sampler_of(const struct watched *watched)
{
    pointers_each(struct use, use, watched->uses)
        if (use->mappings->len && use_base(use) == watched->sampled->hooking.base)
            return use;
    return nullptr;
}

void watched_hook(struct watch *watch, struct watched *watched)
{
    struct sampled *sampled = watched->sampled;

    if (!sampled || watch->suspended || watched->identity.borrows_memory)
        return;
    note_unhooked(watch, watched);
    const struct use *use = sampler_of(watched);
    if (sampled->hooks == HOOKS_WHOLE || (use && !use->refused && !use->file->shared_link))
        return;
    if (!use || use->refused) {
        watched_unhook(watch, watched);
        decline(watch, watched, "the sampler's probes could not be placed");
        watched_ask_scan(watch, watched);
        return;
    }

    g_autoptr(GArray) loaded = list_loaded(watched, watched->is_starting);
    if (sampled->hooks == HOOKS_NONE || !sampled->hooked_at) {
        sampled->hooked_at = clock_now();
        sampled_announce(sampled);
    }
    // Every pointer to free that it ever copies is a hook's, and must go on comparing equal.
    if (watched->is_starting)
        hooking_keep(&sampled->hooking);
    bool is_relocated = hooking_set(&sampled->hooking, loaded);
    bool is_last = watched->is_starting || clock_now() >= sampled->hooked_at + SECOND_PASS_AFTER;
    sampled->hooks = is_relocated && is_last ? HOOKS_WHOLE : HOOKS_BEGUN;
    if (sampled->hooks != HOOKS_WHOLE)
        watched->rescan_at = MIN(watched->rescan_at, clock_now() + SECOND_PASS_AFTER);
}

void watched_unhook(struct watch *watch, struct watched *watched)
{
    struct sampled *sampled = watched->sampled;

    if (!sampled || sampled->hooks == HOOKS_NONE || watched->identity.borrows_memory ||
        !watched_update_uses(watch, watched))
        return;
    watched_find_startup_files(watched);
    g_autoptr(GArray) loaded = list_loaded(watched, false);
    hooking_clear(&sampled->hooking, loaded);
    sampled->hooks = HOOKS_NONE;
}

void watched_inherit_sampler(struct watch *watch, struct watched *child,
                             const struct watched *parent)
{
    if (parent->declined && has_allocator(parent) && !child->identity.borrows_memory)
        decline(watch, child, parent->declined);
    child->declined = parent->declined;
    if (!parent->sampled)
        return;
    child->sampled = sampled_fork(parent->sampled, &child->identity);
    if (child->sampled != parent->sampled && !child->sampled->is_doubtful)
        sampled_announce(child->sampled);
}
