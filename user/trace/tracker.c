#include "trace/tracker.h"

#include "base/clock.h"
#include "base/nofile.h"
#include "base/scope.h"
#include "trace/roster.h"
#include "trace/sampled.h"
#include "trace/worker.h"

#include <malloc.h>
#include <sys/eventfd.h>

#define SWEEP_EVERY SECOND
// Making a link holds up every fork on the host for a moment, so under a budget they are rationed.
#define LINK_BURST 100.0
#define LINKS_PER_SECOND 20.0
#define LINK_BATCH_EVERY (100 * MILLISECOND)

struct tracker {
    struct watch watch;
    struct roster roster;
    struct tracker_options options;
    struct ring_buffer *events;
    Worker *worker;
    int finished;

    GMutex mutex;
    bool stopped;
    int64_t next_sweep;
    double link_tokens;
    int64_t link_tokens_time;

    // Requests that must not wait for the mutex
    GAsyncQueue *complaints; // process ids
    GAsyncQueue *foci;       // arrays of pids
};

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
    if (nofile_suffices(nullptr) && watched_scan(&tracker->watch, watched, may_link(tracker)))
        tracker->link_tokens--;
}

// Returns when more will be due.
static int64_t scan_due(Tracker *tracker)
{
    int64_t now = clock_now(), next = NEVER;
    // A copy, since one scan can ask for others.
    g_autoptr(GList) unsettled = g_hash_table_get_keys(tracker->watch.unsettled);

    for (const GList *each = unsettled; each; each = each->next) {
        struct watched *watched = each->data;
        if (watched->needs_scan || watched->rescan_at <= now ||
            (watched->awaits_links && may_link(tracker)))
            scan(tracker, watched);
    }
    table_each(struct watched, watched, tracker->watch.unsettled) {
        int64_t due = MIN(watched->needs_scan ? now : watched->rescan_at,
                          watched->awaits_links ? now + LINK_BATCH_EVERY : NEVER);
        if (due == NEVER)
            g_hash_table_iter_remove(&watched_at);
        next = MIN(next, due);
    }
    return next;
}

static void apply_focus(Tracker *tracker, const GArray *pids)
{
    table_each(struct watched, watched, tracker->watch.processes) {
        bool wanted = false;
        array_each(int, pid, pids)
            wanted |= *pid == (int)watched->identity.pid;
        if (watched->wants_stacks && !wanted)
            kernel_steer(tracker->watch.kernel, &watched->identity, COMMAND_SET_STACKS, false,
                         nullptr);
        if (wanted && !watched->wants_stacks)
            watched_ask_scan(&tracker->watch, watched);
        watched->wants_stacks = wanted;
    }
}

static void forget_rewritten_files(Tracker *tracker)
{
    table_each(struct watched, watched, tracker->watch.processes) {
        bool uses_one = false;
        pointers_each(struct use, use, watched->uses)
            uses_one |= use->file->change_watch >= 0 && files_was_rewritten(use->file);
        if (uses_one)
            scan(tracker, watched);
    }
    files_withdraw_rewritten(tracker->watch.files);
}

static void sweep(Tracker *tracker)
{
    tracker->next_sweep = clock_now() + SWEEP_EVERY;
    roster_sweep(&tracker->roster);
    table_each(struct watched, watched, tracker->watch.processes)
        watched_count_links(&tracker->watch, watched);
    files_withdraw_rewritten(tracker->watch.files);
    files_expire(tracker->watch.files);
}

static int64_t take_turn(void *context)
{
    Tracker *tracker = context;
    LOCK(&tracker->mutex);

    ring_buffer__consume(tracker->events);
    int64_t next_match = roster_match_outsiders(&tracker->roster);
    if (files_take_changes(tracker->watch.files))
        forget_rewritten_files(tracker);
    for (void *id; (id = g_async_queue_try_pop(tracker->complaints));)
        if (roster_find(&tracker->roster, GPOINTER_TO_UINT(id)))
            watched_restrain(&tracker->watch, roster_find(&tracker->roster, GPOINTER_TO_UINT(id)));
    for (GArray *pids; (pids = g_async_queue_try_pop(tracker->foci)); g_array_unref(pids))
        apply_focus(tracker, pids);
    if (clock_now() >= tracker->next_sweep)
        sweep(tracker);
    int64_t next_scan = scan_due(tracker);
    int64_t next_step = tracker->watch.samplers ? samplers_step(tracker->watch.samplers) : NEVER;
    bool is_starved = !nofile_suffices(nullptr);
    if (is_starved || roster_has_finished(&tracker->roster))
        eventfd_write(tracker->finished, 1);
    return is_starved ? NEVER
                      : MIN(MIN(tracker->next_sweep, next_match), MIN(next_scan, next_step));
}

static void on_complaint(uint32_t process, enum complaint complaint, void *context)
{
    Tracker *tracker = context;
    if (complaint == COMPLAINT_KEPT_ARMED) {
        ledger_notice(tracker->watch.ledger, process, "budget_waived",
                      "another tracer, such as heapsnoop with --exact, has kept its probes armed "
                      "past the budget");
        return;
    }
    g_async_queue_push(tracker->complaints, GUINT_TO_POINTER(process));
    worker_wake(g_atomic_pointer_get(&tracker->worker));
}

static void attach_to_existing(Tracker *tracker)
{
    const struct process_identity *self = kernel_self(tracker->watch.kernel);

    struct watched *own = roster_enrol(&tracker->roster, getpid());
    if (own)
        own->needs_scan = tracker->watch.shares_links;
    ledger_omit(tracker->watch.ledger, self->id);
    governor_mute(tracker->watch.governor, self->id);
    if (tracker->options.launched) {
        // Until its exec it is a copy of heapsnoop, and what it allocates is not the command's.
        struct watched *launched = roster_enrol(&tracker->roster, tracker->options.launched);
        if (launched) {
            launched->needs_scan = false;
            ledger_omit(tracker->watch.ledger, launched->identity.id);
        }
    }
    roster_enrol_matches(&tracker->roster);

    // Reading the files can take a while, and the budget's clock starts with the first probe.
    g_autoptr(GPtrArray) all = roster_oldest_first(&tracker->roster);
    pointers_each(struct watched, watched, all)
        if (watched->needs_scan)
            watched_prepare(&tracker->watch, watched);
    ledger_begin(tracker->watch.ledger);
    pointers_each(struct watched, watched, all)
        if (watched->needs_scan && nofile_suffices(nullptr))
            watched_scan(&tracker->watch, watched, true);
    scan_due(tracker);
}

Tracker *tracker_start(Kernel *kernel, Ledger *ledger, NativeNames *native,
                       struct tracker_options options, GError **error)
{
    Tracker *tracker = g_new0(Tracker, 1);

    tracker->options = options;
    tracker->watch = (struct watch){
        .kernel = kernel,
        .files = files_new(kernel, native),
        .governor = governor_start(kernel, options.budget, options.yields, on_complaint, tracker),
        .ledger = ledger,
        .cgroups = cgroups_open(""),
        .processes = g_hash_table_new(nullptr, nullptr),
        .unsettled = g_hash_table_new(nullptr, nullptr),
        .samplers = options.injects ? samplers_new(kernel, ledger, options.budget) : nullptr,
        .shares_links = options.shares_links,
        .has_budget = options.budget,
    };
    tracker->events = kernel_ring(kernel, RING_PROCESSES, roster_on_event, &tracker->roster);
    tracker->finished = eventfd(0, EFD_CLOEXEC);
    tracker->complaints = g_async_queue_new();
    tracker->foci = g_async_queue_new_full((GDestroyNotify)g_array_unref);
    if (!roster_open(&tracker->roster, &tracker->watch, options.target, options.wants_stacks,
                     error)) {
        tracker_free(tracker);
        return nullptr;
    }
    attach_to_existing(tracker);
    malloc_trim(0); // the symbols of a large program took tens of megabytes
    if (!nofile_suffices(error)) {
        tracker_free(tracker);
        return nullptr;
    }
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
        watched_unhook(&tracker->watch, watched);
    // For the slots that were claimed meanwhile, and the forks that took hooks along
    ring_buffer__consume(tracker->events);
    table_each(struct watched, watched, tracker->watch.processes) {
        watched_unhook(&tracker->watch, watched);
        watched_detach(&tracker->watch, watched);
    }
    if (tracker->watch.samplers)
        samplers_harvest(tracker->watch.samplers);
    files_unshare_all(tracker->watch.files);
}

void tracker_stop(Tracker *tracker)
{
    if (!tracker || tracker->stopped)
        return;
    Worker *worker = tracker->worker;
    ledger_take_last_look(tracker->watch.ledger);
    governor_mute_all(tracker->watch.governor, true); // so that it has no more complaints
    // Any process that these two miss has its exit in the ring.
    heaps_catch_up(ledger_heaps(tracker->watch.ledger));
    g_mutex_lock(&tracker->mutex);
    g_atomic_pointer_set(&tracker->worker, nullptr);
    g_mutex_unlock(&tracker->mutex);
    worker_stop(worker);

    LOCK(&tracker->mutex);
    tracker->stopped = true;
    ring_buffer__consume(tracker->events);
    nofile_use_reserve();
    detach_all(tracker);
}

void tracker_free(Tracker *tracker)
{
    if (!tracker)
        return;
    tracker_stop(tracker);
    roster_close(&tracker->roster);
    samplers_free(tracker->watch.samplers);
    governor_stop(tracker->watch.governor);
    files_free(tracker->watch.files);
    cgroups_free(tracker->watch.cgroups);
    ring_buffer__free(tracker->events);
    g_hash_table_unref(tracker->watch.processes);
    g_hash_table_unref(tracker->watch.unsettled);
    g_async_queue_unref(tracker->complaints);
    g_async_queue_unref(tracker->foci);
    close(tracker->finished);
    g_free(tracker);
}

int tracker_finished_fd(const Tracker *tracker)
{
    return tracker->finished;
}

bool tracker_is_deserted(Tracker *tracker)
{
    LOCK(&tracker->mutex);
    ring_buffer__consume(tracker->events);
    worker_wake(tracker->worker);
    return roster_has_finished(&tracker->roster);
}

bool tracker_settle(Tracker *tracker, int pid, enum hold_reason reason)
{
    LOCK(&tracker->mutex);
    if (tracker->stopped)
        return false;
    ring_buffer__consume(tracker->events);
    worker_wake(tracker->worker); // for whatever else was in the ring

    struct watched *watched = roster_find_pid(&tracker->roster, pid);
    if (!watched)
        return false;
    if (reason == HOLD_RELOCATED && !watched_awaits_sampler(&tracker->watch, watched))
        return true;
    // It has been held since its birth, so nothing was missed even if our own thread came first.
    watched->blind_since = 0;
    watched->liveliness = ACTIVE;
    ledger_retract(tracker->watch.ledger, watched->identity.id, "unwatched_gap");
    watched->is_starting = reason == HOLD_RELOCATED;
    scan(tracker, watched);
    watched->is_starting = false;
    if (watched->awaits_links)
        watched->blind_since = clock_now();
    return !watched->awaits_links;
}

void tracker_focus(Tracker *tracker, const GArray *pids)
{
    g_async_queue_push(tracker->foci, g_array_copy((GArray *)pids));
    worker_wake(tracker->worker);
}

void tracker_end_periods(Tracker *tracker)
{
    governor_end_periods(tracker->watch.governor);
    if (!tracker->watch.samplers)
        return;
    LOCK(&tracker->mutex);
    ring_buffer__consume(tracker->events);
    worker_wake(tracker->worker);
    samplers_harvest(tracker->watch.samplers);
}

void tracker_suspend(Tracker *tracker, bool suspended)
{
    LOCK(&tracker->mutex);
    if (suspended) {
        table_each(struct watched, watched, tracker->watch.processes) {
            // It may free its blocks and exit meanwhile.
            kernel_steer(tracker->watch.kernel, &watched->identity, COMMAND_DOUBT, DOUBT_ALL,
                         nullptr);
            // Its new probes must not seem to end a gap that began at its birth.
            watched->blind_since = watched->awaits_links ? watched->blind_since : 0;
        }
        detach_all(tracker);
        // The threads that close them are about to be stopped too.
        uprobes_wait(kernel_uprobes(tracker->watch.kernel));
        ledger_notice(tracker->watch.ledger, 0, "suspended",
                      "heapsnoop was stopped for a while, and calls made then are not counted");
        return;
    }
    tracker->watch.suspended = false;
    ring_buffer__consume(tracker->events);
    governor_mute_all(tracker->watch.governor, false);
    table_each(struct watched, watched, tracker->watch.processes)
        watched_ask_scan(&tracker->watch, watched);
    tracker->link_tokens = LINK_BURST;
    worker_wake(tracker->worker);
}
