// Takes the probes from a process that is over budget and cannot be paused.
#include "trace/watched.h"

#include "base/scope.h"
#include "kernel/features.h"
#include "patch/space.h"

// From now on the file gets a link for each process, so that one process can be left out.
static void stop_sharing(struct watch *watch, struct known_file *file)
{
    table_each(struct watched, watched, watch->processes) {
        struct use *use = watched_use_of(watched, file->inode);
        if (use) {
            kernel_steer(watch->kernel, &watched->identity, COMMAND_DOUBT, DOUBT_PROBES, nullptr);
            watched_unlink(watch, watched, use);
            watched_ask_scan(watch, watched);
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
        if (!use->mappings->len || !use_is_linked(use) || use->file->plan->is_sampler ||
            (use->pausable && !use->is_doubled &&
             !(watched->has_own_sampler && use->file->plan->has_samples)) != pausable)
            continue;
        if (use->file->shared_link)
            stop_sharing(watch, use->file);
        kernel_steer(watch->kernel, &watched->identity, COMMAND_DOUBT,
                     watched->has_own_sampler ? DOUBT_ALL : DOUBT_PROBES, nullptr);
        watched_unlink(watch, watched, use);
        watched_refuse(watch, watched, use, "over_budget", reason);
        dropped = true;
    }
    return dropped;
}

// Why none of its probes can be paused, or null.
static char *obstacle_to_pausing(const struct watched *watched)
{
    const char *obstacle = space_obstacle((int)watched->identity.pid);

    if (!obstacle && !features_can_write_code())
        obstacle =
            "this kernel does not let probes be paused; --exact counts them whatever it costs";
    return obstacle ? g_strconcat("it went over budget, and ", obstacle, nullptr) : nullptr;
}

void watched_restrain(struct watch *watch, struct watched *watched)
{
    bool has_new_charges = false;
    g_autofree char *obstacle = nullptr;

    // It may only be that the loader had not finished when we last looked.
    if (!watched_update_uses(watch, watched))
        return;
    watched_find_startup_files(watched);
    pointers_each(struct use, use, watched->uses)
        has_new_charges |= use->mappings->len && use_is_linked(use) && !use->placed;
    if (has_new_charges)
        watched_scan(watch, watched, false);
    else if (!drop_probes(watch, watched, false,
                          "it went over budget, and neither a library from dlopen nor a USDT probe "
                          "can be paused safely; "
                          "--exact counts them whatever it costs") &&
             (obstacle = obstacle_to_pausing(watched)))
        drop_probes(watch, watched, true, obstacle);
}
