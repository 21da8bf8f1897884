#include "trace/tracker.h"

#include "base/clock.h"
#include "base/scope.h"
#include "proc/process.h"
#include "trace/watched.h"
#include "trace/worker.h"

#include <sys/eventfd.h>

#define SWEEP_EVERY SECOND
#define PLACES_PER_SWEEP 64 // processes whose name, container and limit are looked up again
// Making a link holds up every fork on the host for a moment, so under a budget they are rationed.
#define LINK_BURST 100.0
#define LINKS_PER_SECOND 20.0
#define LINK_BATCH_EVERY (100 * MILLISECOND)

struct tracker {
    struct watch watch;
    struct tracker_options options;
    struct containers *containers;
    Selector *selector;
    struct ring_buffer *events;
    Worker *worker;
    int finished;

    GMutex mutex;
    GHashTable *by_pid;
    bool stopped;
    bool has_had_targets;
    int64_t next_sweep;
    uint32_t last_placed; // the id at which the last sweep stopped
    uint64_t events_lost;
    double link_tokens;
    int64_t link_tokens_time;

    // Requests that must not wait for the mutex
    GAsyncQueue *complaints; // process ids
    GAsyncQueue *foci;       // arrays of pids
};

static struct watched *find_by_id(const Tracker *tracker, uint32_t id)
{
    return g_hash_table_lookup(tracker->watch.processes, GUINT_TO_POINTER(id));
}

static struct watched *find_by_pid(const Tracker *tracker, int pid)
{
    return g_hash_table_lookup(tracker->by_pid, GINT_TO_POINTER(pid));
}

static void look_up_place(Tracker *tracker, struct watched *watched)
{
    int pid = (int)watched->identity.pid;
    g_autofree char *cgroup = cgroup_of(tracker->watch.cgroups, pid);
    struct proc_stat stat;
    struct process_state state;

    // After an exec, the name would be the next program's.
    if (!cgroup || !proc_stat_of(pid, &stat) ||
        !kernel_read_process(tracker->watch.kernel, &watched->identity, &state))
        return;
    // Any exit of several threads passes through this state, but does not stay in it.
    if (stat.is_zombie && watched->lost_main_thread)
        ledger_notice(tracker->watch.ledger, watched->identity.id, "probes_missing",
                      "its main thread has exited, and the kernel does not keep probes in such a "
                      "process, so counts may be short");
    watched->lost_main_thread = stat.is_zombie;
    ledger_set_names(tracker->watch.ledger, watched->identity.id, stat.comm,
                     container_of(tracker->containers, cgroup).name,
                     cgroup_memory_of(tracker->watch.cgroups, pid).limit);
}

static struct watched *add(Tracker *tracker, const struct process_identity *identity,
                           struct watched *parent, enum event_type how, int64_t since)
{
    struct watched *watched = watched_new(&tracker->watch, identity, parent, how);

    watched->wants_stacks |= tracker->options.wants_stacks && (int)identity->pid != getpid();
    g_hash_table_insert(tracker->by_pid, GUINT_TO_POINTER(identity->pid), watched);
    ledger_open(tracker->watch.ledger, identity, since);
    look_up_place(tracker, watched);
    tracker->has_had_targets |= (int)identity->pid != getpid();
    return watched;
}

static void drop(Tracker *tracker, struct watched *watched)
{
    if (find_by_pid(tracker, (int)watched->identity.pid) == watched)
        g_hash_table_remove(tracker->by_pid, GUINT_TO_POINTER(watched->identity.pid));
    watched_free(&tracker->watch, watched);
}

// NULL if it was watched already, or has gone.
static struct watched *enrol(Tracker *tracker, int pid)
{
    struct process_identity identity;
    if (find_by_pid(tracker, pid) || !kernel_enrol(tracker->watch.kernel, pid, &identity) ||
        find_by_id(tracker, identity.id))
        return NULL;
    return add(tracker, &identity, NULL, EVENT_OUTSIDER, clock_now());
}

// Parents go first, so that a child is either in the next list or reported by BPF.
static void enrol_descendants(Tracker *tracker)
{
    for (bool found = true; found;) {
        g_autoptr(GArray) pids = proc_list();
        found = false;
        array_each(int, pid, pids) {
            struct proc_stat stat;
            found |= !find_by_pid(tracker, *pid) && proc_stat_of(*pid, &stat) &&
                     stat.parent != getpid() && find_by_pid(tracker, stat.parent) &&
                     enrol(tracker, *pid);
        }
    }
}

static void enrol_matches(Tracker *tracker)
{
    g_autoptr(GArray) pids = selector_list(tracker->selector);
    bool found = false;

    array_each(int, pid, pids)
        found |= enrol(tracker, *pid) != NULL;
    if (found && !target_is_everything(tracker->options.target))
        enrol_descendants(tracker);
}

static void note_unseen(Tracker *tracker, const struct watched *watched)
{
    bool was_probed = false;
    pointers_each(struct use, use, watched->uses)
        was_probed |= use->placed;
    bool was_scanned = watched->uses->len && !watched->needs_scan;
    if (!watched->blind_since || was_probed || (was_scanned && !watched->awaits_links))
        return;
    ledger_retract(tracker->watch.ledger, watched->identity.id, "no_allocator");
    ledger_notice(tracker->watch.ledger, watched->identity.id, "unwatched_gap",
                  "it ended before its probes could be checked, so calls may be missing");
}

static void on_arrival(Tracker *tracker, const struct process_event *event)
{
    struct watched *parent = find_by_id(tracker, event->parent);
    struct watched *watched = find_by_id(tracker, event->identity.id);

    if (!watched) {
        watched = add(tracker, &event->identity, parent, event->type, (int64_t)event->time_ns);
        watched->blind_since = (int64_t)event->time_ns;
    }
    if (!parent || event->type == EVENT_FORK)
        return;
    drop(tracker, parent);
    // The old main thread's links would still fire, and count each call a second time.
    if (event->type == EVENT_THREAD_EXEC)
        uprobes_wait(kernel_uprobes(tracker->watch.kernel));
}

static int on_event(void *context, void *data, G_GNUC_UNUSED size_t size)
{
    Tracker *tracker = context;
    const struct process_event *event = data;
    struct watched *watched = find_by_id(tracker, event->identity.id);

    switch (event->type) {
    case EVENT_OUTSIDER:
        if (selector_matches(tracker->selector, (int)event->identity.pid) &&
            (watched = enrol(tracker, (int)event->identity.pid)))
            watched->blind_since = (int64_t)event->time_ns;
        break;
    case EVENT_CODE_CHANGED:
        if (watched && !watched->needs_scan) {
            watched->needs_scan = true;
            if (!watched->awaits_links)
                watched->blind_since = (int64_t)event->time_ns;
        }
        break;
    case EVENT_EXIT:
    case EVENT_REPLACED:
        if (!watched)
            ledger_open(tracker->watch.ledger, &event->identity, (int64_t)event->time_ns);
        ledger_close(tracker->watch.ledger, event->identity.id, event);
        if (watched && event->type == EVENT_EXIT) {
            note_unseen(tracker, watched);
            drop(tracker, watched);
        }
        break;
    default:
        on_arrival(tracker, event);
    }
    return 0;
}

static bool may_link(Tracker *tracker)
{
    int64_t now = clock_now();
    tracker->link_tokens =
        MIN(LINK_BURST, tracker->link_tokens +
                            (double)(now - tracker->link_tokens_time) * LINKS_PER_SECOND / SECOND);
    tracker->link_tokens_time = now;
    return !tracker->options.budget || tracker->link_tokens >= 1;
}

static void scan(Tracker *tracker, struct watched *watched)
{
    if (watched_scan(&tracker->watch, watched, may_link(tracker)))
        tracker->link_tokens--;
}

static int compare_ages(const void *left, const void *right)
{
    const struct watched *a = *(void *const *)left, *b = *(void *const *)right;
    return COMPARE(a->identity.id, b->identity.id);
}

static GPtrArray *oldest_first(const Tracker *tracker)
{
    GPtrArray *all = g_ptr_array_new();
    table_each(struct watched, watched, tracker->watch.processes)
        g_ptr_array_add(all, watched);
    g_ptr_array_sort(all, compare_ages);
    return all;
}

// Returns when more will be due.
static int64_t scan_due(Tracker *tracker)
{
    int64_t now = clock_now(), next = NEVER;

    table_each(struct watched, watched, tracker->watch.processes)
        if (watched->needs_scan || watched->rescan_at <= now ||
            (watched->awaits_links && may_link(tracker)))
            scan(tracker, watched);
    table_each(struct watched, watched, tracker->watch.processes) {
        next = MIN(next, watched->needs_scan ? now : watched->rescan_at);
        next = MIN(next, watched->awaits_links ? now + LINK_BATCH_EVERY : NEVER);
    }
    return next;
}

// After events were lost, the kernel's table says who is still there.
static void resynchronise(Tracker *tracker)
{
    g_autoptr(GPtrArray) all = oldest_first(tracker);

    pointers_each(struct watched, watched, all) {
        struct process_state state = {0};
        int pid = (int)watched->identity.pid;
        watched->needs_scan = true;
        if (!kernel_read_process(tracker->watch.kernel, &watched->identity, &state)) {
            bool did_exec = state.identity.start_ns == watched->identity.start_ns;
            ledger_close(tracker->watch.ledger, watched->identity.id, NULL);
            drop(tracker, watched);
            if (did_exec) {
                uprobes_wait(kernel_uprobes(tracker->watch.kernel));
                enrol(tracker, pid);
            }
        }
    }
    enrol_descendants(tracker);
}

static void sweep(Tracker *tracker)
{
    const struct target *target = tracker->options.target;
    uint64_t events_lost = kernel_losses(tracker->watch.kernel, LOSS_PROCESS_EVENT);
    int places = PLACES_PER_SWEEP;

    tracker->next_sweep = clock_now() + SWEEP_EVERY;
    if (events_lost != tracker->events_lost)
        resynchronise(tracker);
    // A process can be renamed, or moved to another cgroup, with no event.
    if (target_is_open(target) ||
        (target_is_everything(target) && events_lost != tracker->events_lost))
        enrol_matches(tracker);
    tracker->events_lost = events_lost;

    g_autoptr(GPtrArray) all = oldest_first(tracker);
    pointers_each(struct watched, watched, all) {
        if (watched->identity.id > tracker->last_placed && places-- > 0) {
            look_up_place(tracker, watched);
            tracker->last_placed = watched->identity.id;
        }
    }
    if (places > 0)
        tracker->last_placed = 0;
    files_expire(tracker->watch.files);
}

static void apply_focus(Tracker *tracker, const GArray *pids)
{
    table_each(struct watched, watched, tracker->watch.processes) {
        bool wanted = false;
        array_each(int, pid, pids)
            wanted |= *pid == (int)watched->identity.pid;
        if (watched->wants_stacks && !wanted)
            kernel_steer(tracker->watch.kernel, &watched->identity, COMMAND_SET_STACKS, false,
                         NULL);
        watched->needs_scan |= wanted && !watched->wants_stacks;
        watched->wants_stacks = wanted;
    }
}

static bool has_finished(const Tracker *tracker)
{
    const struct target *target = tracker->options.target;
    // Another program of that name may yet start.
    return !target_is_everything(target) && !target->comm && tracker->has_had_targets &&
           g_hash_table_size(tracker->watch.processes) == 1;
}

static int64_t take_turn(void *context)
{
    Tracker *tracker = context;
    LOCK(&tracker->mutex);

    ring_buffer__consume(tracker->events);
    files_withdraw_rewritten(tracker->watch.files);
    for (void *id; (id = g_async_queue_try_pop(tracker->complaints));)
        if (find_by_id(tracker, GPOINTER_TO_UINT(id)))
            watched_restrain(&tracker->watch, find_by_id(tracker, GPOINTER_TO_UINT(id)));
    for (GArray *pids; (pids = g_async_queue_try_pop(tracker->foci)); g_array_unref(pids))
        apply_focus(tracker, pids);
    if (clock_now() >= tracker->next_sweep)
        sweep(tracker);
    int64_t next_scan = scan_due(tracker);
    if (has_finished(tracker))
        eventfd_write(tracker->finished, 1);
    return MIN(tracker->next_sweep, next_scan);
}

static void on_complaint(uint32_t process, void *context)
{
    Tracker *tracker = context;
    g_async_queue_push(tracker->complaints, GUINT_TO_POINTER(process));
    worker_wake(g_atomic_pointer_get(&tracker->worker));
}

static void attach_to_existing(Tracker *tracker)
{
    const struct process_identity *self = kernel_self(tracker->watch.kernel);

    add(tracker, self, NULL, EVENT_OUTSIDER, clock_now());
    ledger_omit(tracker->watch.ledger, self->id);
    governor_mute(tracker->watch.governor, self->id, true);
    find_by_id(tracker, self->id)->needs_scan = tracker->watch.shares_links;
    if (tracker->options.launched) {
        // Until its exec it is a copy of heapsnoop, and what it allocates is not the command's.
        struct watched *launched = enrol(tracker, tracker->options.launched);
        if (launched) {
            launched->needs_scan = false;
            ledger_omit(tracker->watch.ledger, launched->identity.id);
        }
    }
    enrol_matches(tracker);

    // Reading the files can take a while, and the budget's clock starts with the first probe.
    g_autoptr(GPtrArray) all = oldest_first(tracker);
    pointers_each(struct watched, watched, all)
        if (watched->needs_scan)
            watched_prepare(&tracker->watch, watched);
    ledger_begin(tracker->watch.ledger);
    pointers_each(struct watched, watched, all)
        if (watched->needs_scan)
            watched_scan(&tracker->watch, watched, true);
    scan_due(tracker);
}

Tracker *tracker_start(Kernel *kernel, Ledger *ledger, Namer *namer, struct tracker_options options,
                       GError **error)
{
    Tracker *tracker = g_new0(Tracker, 1);

    tracker->options = options;
    tracker->watch = (struct watch){
        .kernel = kernel,
        .files = files_new(kernel, namer),
        .governor = governor_start(kernel, options.budget, on_complaint, tracker),
        .ledger = ledger,
        .cgroups = cgroups_open(""),
        .processes = g_hash_table_new(NULL, NULL),
        .shares_links = options.shares_links,
    };
    tracker->containers = containers_open("");
    tracker->events = kernel_ring(kernel, RING_PROCESSES, on_event, tracker);
    tracker->finished = eventfd(0, EFD_CLOEXEC);
    tracker->by_pid = g_hash_table_new(NULL, NULL);
    tracker->complaints = g_async_queue_new();
    tracker->foci = g_async_queue_new_full((GDestroyNotify)g_array_unref);
    tracker->selector =
        selector_new(options.target, tracker->watch.cgroups, tracker->containers, error);
    if (!tracker->selector) {
        tracker_free(tracker);
        return NULL;
    }
    attach_to_existing(tracker);
    // Named pids that ended just now leave nothing to wait for.
    tracker->has_had_targets |= !target_is_open(options.target);
    tracker->next_sweep = clock_now() + SWEEP_EVERY;
    g_atomic_pointer_set(&tracker->worker,
                         worker_start("tracker", tracker->events,
                                      files_change_fd(tracker->watch.files), take_turn, tracker));
    return tracker;
}

// Paused first, since closing a link takes long enough to be felt.
static void detach_all(Tracker *tracker)
{
    tracker->watch.suspended = true;
    governor_mute_all(tracker->watch.governor, true);
    table_each(struct watched, watched, tracker->watch.processes)
        watched_detach(&tracker->watch, watched);
    files_unshare_all(tracker->watch.files);
}

void tracker_stop(Tracker *tracker)
{
    if (!tracker || tracker->stopped)
        return;
    Worker *worker = tracker->worker;
    governor_mute_all(tracker->watch.governor, true); // so that it has no more complaints
    g_atomic_pointer_set(&tracker->worker, NULL);
    worker_stop(worker);

    LOCK(&tracker->mutex);
    tracker->stopped = true;
    ring_buffer__consume(tracker->events);
    detach_all(tracker);
}

void tracker_free(Tracker *tracker)
{
    if (!tracker)
        return;
    tracker_stop(tracker);
    g_autoptr(GPtrArray) all = oldest_first(tracker);
    pointers_each(struct watched, watched, all)
        drop(tracker, watched);
    governor_stop(tracker->watch.governor);
    files_free(tracker->watch.files);
    selector_free(tracker->selector);
    containers_free(tracker->containers);
    cgroups_free(tracker->watch.cgroups);
    ring_buffer__free(tracker->events);
    g_hash_table_unref(tracker->watch.processes);
    g_hash_table_unref(tracker->by_pid);
    g_async_queue_unref(tracker->complaints);
    g_async_queue_unref(tracker->foci);
    close(tracker->finished);
    g_free(tracker);
}

int tracker_finished_fd(const Tracker *tracker)
{
    return tracker->finished;
}

bool tracker_settle(Tracker *tracker, int pid)
{
    LOCK(&tracker->mutex);
    if (tracker->stopped)
        return false;
    ring_buffer__consume(tracker->events);
    worker_wake(tracker->worker); // for whatever else was in the ring

    struct watched *watched = find_by_pid(tracker, pid);
    if (!watched)
        return false;
    // It has been held since its birth, so nothing was missed even if our own thread came first.
    watched->blind_since = 0;
    ledger_retract(tracker->watch.ledger, watched->identity.id, "unwatched_gap");
    scan(tracker, watched);
    if (watched->awaits_links)
        watched->blind_since = clock_now();
    return !watched->awaits_links;
}

void tracker_focus(Tracker *tracker, const GArray *pids)
{
    g_async_queue_push(tracker->foci, g_array_copy((GArray *)pids));
    worker_wake(tracker->worker);
}

void tracker_suspend(Tracker *tracker, bool suspended)
{
    LOCK(&tracker->mutex);
    if (suspended) {
        detach_all(tracker);
        ledger_notice(tracker->watch.ledger, 0, "suspended",
                      "heapsnoop was stopped for a while, and calls made then are not counted");
        return;
    }
    uprobes_wait(kernel_uprobes(tracker->watch.kernel));
    tracker->watch.suspended = false;
    ring_buffer__consume(tracker->events);
    governor_mute_all(tracker->watch.governor, false);
    table_each(struct watched, watched, tracker->watch.processes)
        watched->needs_scan = true;
    tracker->link_tokens = LINK_BURST;
    worker_wake(tracker->worker);
}
