#include "trace/roster.h"

#include "base/clock.h"
#include "base/scope.h"
#include "proc/process.h"
#include "trace/sampled.h"

#define PLACES_PER_SWEEP 32 // processes whose name, container and limit are looked up again

// A process that has forked or run a program, and may match the target now.
struct outsider {
    int pid;
    int64_t since;
};

struct watched *roster_find(const struct roster *roster, uint32_t id)
{
    return g_hash_table_lookup(roster->watch->processes, GUINT_TO_POINTER(id));
}

struct watched *roster_find_pid(const struct roster *roster, int pid)
{
    return g_hash_table_lookup(roster->by_pid, GINT_TO_POINTER(pid));
}

static void look_up_place(struct roster *roster, struct watched *watched)
{
    int pid = (int)watched->identity.pid;
    g_autofree char *cgroup = cgroup_of(roster->watch->cgroups, pid);
    struct proc_stat stat;
    struct process_state state;

    // After an exec, the name would be the next program's.
    if (!cgroup || !proc_stat_of(pid, &stat) ||
        !kernel_read_process(roster->watch->kernel, &watched->identity, &state))
        return;
    // Any exit of several threads passes through this state, but does not stay in it.
    if (stat.is_zombie && watched->lost_main_thread)
        ledger_notice(roster->watch->ledger, watched->identity.id, "probes_missing",
                      "its main thread has exited, and the kernel does not keep probes in such a "
                      "process, so counts may be short");
    watched->lost_main_thread = stat.is_zombie;
    ledger_set_place(roster->watch->ledger, watched->identity.id, stat.comm,
                     container_of(roster->containers, cgroup).name,
                     cgroup_memory_of(roster->watch->cgroups, pid));
}

static void show_to_names(struct roster *roster, const struct watched *watched,
                          const struct watched *parent)
{
    native_see_process(files_native_names(roster->watch->files), &watched->identity,
                       parent ? parent->identity.id : 0, watched->wants_stacks);
}

static struct watched *add(struct roster *roster, const struct process_identity *identity,
                           struct watched *parent, enum event_type how, int64_t since)
{
    struct watched *watched = watched_new(roster->watch, identity, parent, how);

    watched->wants_stacks |= roster->wants_stacks && (int)identity->pid != getpid();
    g_hash_table_insert(roster->by_pid, GUINT_TO_POINTER(identity->pid), watched);
    ledger_open(roster->watch->ledger, identity, since);
    show_to_names(roster, watched, parent);
    // After an exec too, since it may have gone before it can be looked up.
    if (parent)
        ledger_inherit_place(roster->watch->ledger, identity->id, parent->identity.id);
    if (parent && how == EVENT_FORK)
        watched_inherit_sampler(roster->watch, watched, parent);
    else
        look_up_place(roster, watched);
    roster->has_had_targets |= (int)identity->pid != getpid();
    return watched;
}

static void drop(struct roster *roster, struct watched *watched)
{
    if (roster_find_pid(roster, (int)watched->identity.pid) == watched)
        g_hash_table_remove(roster->by_pid, GUINT_TO_POINTER(watched->identity.pid));
    native_end_process(files_native_names(roster->watch->files), watched->identity.id,
                       watched->wants_stacks);
    watched_free(roster->watch, watched);
}

struct watched *roster_enrol(struct roster *roster, int pid)
{
    struct process_identity identity;
    if (roster_find_pid(roster, pid) || !kernel_enrol(roster->watch->kernel, pid, &identity) ||
        roster_find(roster, identity.id))
        return nullptr;
    struct watched *watched = add(roster, &identity, nullptr, EVENT_OUTSIDER, clock_now());
    watched->blind_since = roster->last_look;
    return watched;
}

static bool has_watched_parent(const struct roster *roster, int pid)
{
    struct proc_stat stat;
    return proc_stat_of(pid, &stat) && stat.parent != getpid() &&
           roster_find_pid(roster, stat.parent);
}

// Parents go first, so that a child is either in the next list or reported by BPF.
static void enrol_descendants(struct roster *roster)
{
    for (bool found = true; found;) {
        g_autoptr(GArray) pids = proc_list();
        found = false;
        array_each(int, pid, pids)
            found |= !roster_find_pid(roster, *pid) && has_watched_parent(roster, *pid) &&
                     roster_enrol(roster, *pid);
    }
}

void roster_enrol_matches(struct roster *roster)
{
    g_autoptr(GArray) pids = selector_list(roster->selector);
    bool found = false;

    array_each(int, pid, pids) {
        found |= roster_enrol(roster, *pid) != nullptr;
        if (roster->target->pids && !roster_find_pid(roster, *pid))
            ledger_notice(roster->watch->ledger, 0, "not_covered",
                          "process %d is left out: it has ended, or the kernel hides it from BPF",
                          *pid);
    }
    if (found && !target_is_everything(roster->target))
        enrol_descendants(roster);
    roster->last_look = clock_now();
}

int64_t roster_match_outsiders(struct roster *roster)
{
    int64_t due = roster->outsiders->len ? selector_next_look(roster->selector) : NEVER;

    if (clock_now() < due)
        return due;
    array_each(struct outsider, outsider, roster->outsiders) {
        // A child that came before its parent was enrolled may have another name by now.
        bool is_wanted = selector_matches(roster->selector, outsider->pid) ||
                         (roster->target->comm && has_watched_parent(roster, outsider->pid));
        struct watched *watched = is_wanted ? roster_enrol(roster, outsider->pid) : nullptr;
        if (watched)
            watched->blind_since = outsider->since;
    }
    g_array_set_size(roster->outsiders, 0);
    return NEVER;
}

static void note_unseen(struct roster *roster, const struct watched *watched)
{
    bool was_probed = watched->sampled && !watched->sampled->is_doubtful;
    pointers_each(struct use, use, watched->uses)
        was_probed |= use->placed;
    bool was_scanned = watched->uses->len && !watched->needs_scan;
    if (!watched->blind_since || was_probed ||
        kernel_settings(roster->watch->kernel)->has_no_probes ||
        (was_scanned && !watched->awaits_links))
        return;
    ledger_retract(roster->watch->ledger, watched->identity.id, "no_allocator");
    ledger_notice(roster->watch->ledger, watched->identity.id, "unwatched_gap",
                  "it ended before its probes could be checked, so calls may be missing");
}

static void on_arrival(struct roster *roster, const struct process_event *event)
{
    struct watched *parent = roster_find(roster, event->parent);
    struct watched *watched = roster_find(roster, event->identity.id);

    if (!watched) {
        watched = add(roster, &event->identity, parent, event->type, (int64_t)event->time_ns);
        watched->blind_since = (int64_t)event->time_ns;
    }
    if (!parent || event->type == EVENT_FORK)
        return;
    drop(roster, parent);
    // The old main thread's links would still fire, and count each call a second time.
    if (event->type == EVENT_THREAD_EXEC)
        uprobes_wait(kernel_uprobes(roster->watch->kernel));
}

int roster_on_event(void *context, void *data, size_t)
{
    struct roster *roster = context;
    const struct process_event *event = data;
    struct watched *watched = roster_find(roster, event->identity.id);

    switch (event->type) {
    case EVENT_OUTSIDER:
        g_array_append_vals(roster->outsiders,
                            &(struct outsider){(int)event->identity.pid, (int64_t)event->time_ns},
                            1);
        break;
    case EVENT_CODE_CHANGED:
        if (watched && !watched->needs_scan) {
            watched_ask_scan(roster->watch, watched);
            if (!watched->awaits_links)
                watched->blind_since = (int64_t)event->time_ns;
        }
        break;
    case EVENT_SAMPLER_SLOT:
        if (watched && watched->sampled)
            sampled_add_slot(watched->sampled, event->parent);
        break;
    case EVENT_WOKEN:
        if (watched) {
            watched->liveliness = ACTIVE;
            watched_ask_scan(roster->watch, watched);
            watched->blind_since =
                watched->blind_since ? watched->blind_since : (int64_t)event->time_ns;
        }
        break;
    case EVENT_EXIT:
    case EVENT_REPLACED:
        if (!watched)
            ledger_open(roster->watch->ledger, &event->identity, (int64_t)event->time_ns);
        ledger_close(roster->watch->ledger, event->identity.id, event);
        if (watched && event->type == EVENT_EXIT) {
            note_unseen(roster, watched);
            drop(roster, watched);
        }
        break;
    default:
        on_arrival(roster, event);
    }
    return 0;
}

static int compare_ages(const void *left, const void *right)
{
    const struct watched *a = *(void *const *)left, *b = *(void *const *)right;
    return COMPARE(a->identity.id, b->identity.id);
}

GPtrArray *roster_oldest_first(const struct roster *roster)
{
    GPtrArray *all = g_ptr_array_new();
    table_each(struct watched, watched, roster->watch->processes)
        g_ptr_array_add(all, watched);
    g_ptr_array_sort(all, compare_ages);
    return all;
}

// After events were lost, the kernel's table says who is still there.
static void resynchronise(struct roster *roster)
{
    g_autoptr(GPtrArray) all = roster_oldest_first(roster);

    pointers_each(struct watched, watched, all) {
        struct process_state state = {};
        int pid = (int)watched->identity.pid;
        watched_ask_scan(roster->watch, watched);
        if (!kernel_read_process(roster->watch->kernel, &watched->identity, &state)) {
            bool did_exec = state.identity.start_ns == watched->identity.start_ns;
            ledger_close(roster->watch->ledger, watched->identity.id, nullptr);
            drop(roster, watched);
            if (did_exec) {
                uprobes_wait(kernel_uprobes(roster->watch->kernel));
                roster_enrol(roster, pid);
            }
        }
    }
    enrol_descendants(roster);
}

void roster_sweep(struct roster *roster)
{
    const struct target *target = roster->target;
    uint64_t events_lost = kernel_losses(roster->watch->kernel, LOSS_PROCESS_EVENT);
    int places = PLACES_PER_SWEEP;

    if (events_lost != roster->events_lost)
        resynchronise(roster);
    // A process can be renamed, or moved to another cgroup, with no event.
    if (target_is_open(target) ||
        (target_is_everything(target) && events_lost != roster->events_lost))
        roster_enrol_matches(roster);
    roster->events_lost = events_lost;
    roster->last_look = clock_now();

    g_autoptr(GPtrArray) all = roster_oldest_first(roster);
    // Or newcomers could keep a lap from ever ending.
    if (!roster->last_placed && all->len)
        roster->lap_end = ((struct watched *)all->pdata[all->len - 1])->identity.id;
    pointers_each(struct watched, watched, all) {
        if (watched->identity.id > roster->last_placed && watched->identity.id <= roster->lap_end &&
            places-- > 0) {
            look_up_place(roster, watched);
            show_to_names(roster, watched, nullptr);
            roster->last_placed = watched->identity.id;
        }
    }
    if (places > 0)
        roster->last_placed = 0;
}

bool roster_open(struct roster *roster, struct watch *watch, const struct target *target,
                 bool wants_stacks, GError **error)
{
    *roster = (struct roster){.watch = watch,
                              .target = target,
                              .wants_stacks = wants_stacks,
                              .containers = containers_open(""),
                              .outsiders = g_array_new(false, false, sizeof(struct outsider)),
                              .by_pid = g_hash_table_new(nullptr, nullptr)};
    roster->selector = selector_new(target, watch->cgroups, roster->containers, error);
    return roster->selector;
}

void roster_close(struct roster *roster)
{
    g_autoptr(GPtrArray) all = roster_oldest_first(roster);
    pointers_each(struct watched, watched, all) {
        watched->wants_stacks = false; // so that no names are read for it
        drop(roster, watched);
    }
    selector_free(roster->selector);
    containers_free(roster->containers);
    g_array_unref(roster->outsiders);
    g_hash_table_unref(roster->by_pid);
}

bool roster_has_finished(const struct roster *roster)
{
    // Another program of that name may yet start. heapsnoop itself is always on the roster.
    return !target_is_everything(roster->target) && !roster->target->comm &&
           !roster->outsiders->len &&
           (roster->has_had_targets || !target_is_open(roster->target)) &&
           g_hash_table_size(roster->watch->processes) == 1;
}
