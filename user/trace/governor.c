#include "trace/governor.h"

#include "base/scope.h"
#include "budget/schedule.h"
#include "patch/claims.h"
#include "trace/worker.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define STRAYS_BEFORE_COMPLAINT 3
#define SPENDING_SHARE 0.85 // of the bucket's rate, so that it fills again
#define BUSY_RETRY (500 * MICROSECOND)
#define LONGEST_TURN SECOND // with the bytes; an instance that takes longer has been stopped
#define RIVAL_POLL (5 * MILLISECOND)
#define WAITS_BEFORE_COMPLAINT 200
#define LONELY_POLL (50 * MILLISECOND)

enum phase {
    PHASE_EXACT,
    PHASE_WAITING, // over budget, but another instance still needs the breakpoints
    PHASE_PAUSED,
    PHASE_WINDOW,
    PHASE_MUTED,
};

struct ward {
    struct process_identity identity;
    Breakpoints *breakpoints;
    enum phase phase;
    int64_t deadline;
    int64_t refused_since; // the bytes, without a break; or 0
    struct schedule schedule;
    bool wants_mute;
    bool wants_resume;
    bool has_unowned;
    bool alerted;
    bool is_hot; // by our own account, not only another instance's
    bool had_rival;
    int strays;
    int waits;
};

struct governor {
    Kernel *kernel;
    double budget;
    governor_complaint complaint;
    void *context;
    int claims;
    enum claim hot_claim;
    struct ring_buffer *alerts;
    Worker *worker;

    GMutex mutex;
    GCond turned;
    GHashTable *wards;
    GHashTable *timed; // the wards that have a deadline
    bool all_muted, mute_is_due;
    bool has_rivals, is_urgent;
    int64_t next_poll;
};

static void set_deadline(Governor *governor, struct ward *ward, int64_t deadline)
{
    ward->deadline = deadline;
    if (deadline != NEVER)
        g_hash_table_add(governor->timed, ward);
}

static struct meter_reading steer(Governor *governor, const struct ward *ward,
                                  enum command_type type, uint32_t argument)
{
    struct command result;
    kernel_steer(governor->kernel, &ward->identity, type, argument, &result);
    return (struct meter_reading){clock_now(), result.credit_ns, (int64_t)result.spent_ns};
}

static bool rival_claims(const Governor *governor, const struct ward *ward, enum claim claim)
{
    return claim_held_by_other(governor->claims, claim, ward->identity.tgid);
}

static bool rival_demands_pause(const Governor *governor, const struct ward *ward)
{
    return governor->budget &&
           claims_demand_pause(governor->claims, governor->hot_claim, ward->identity.tgid);
}

static bool rival_may_pause(const Governor *governor, const struct ward *ward)
{
    return rival_claims(governor, ward, CLAIM_HOT) ||
           rival_claims(governor, ward, CLAIM_HOT_YIELDING);
}

static void set_claim(const Governor *governor, const struct ward *ward, enum claim claim,
                      bool held)
{
    // A run with no probes has no say in whether another's are paused.
    if (held && !kernel_settings(governor->kernel)->has_no_probes)
        claim_take(governor->claims, claim, ward->identity.tgid);
    else
        claim_release(governor->claims, claim, ward->identity.tgid);
}

static bool take_bytes(const Governor *governor, struct ward *ward)
{
    if (claim_take(governor->claims, CLAIM_WRITING, ward->identity.tgid)) {
        ward->refused_since = 0;
        return true;
    }
    return ward->refused_since && clock_now() - ward->refused_since > LONGEST_TURN;
}

static void set_hot(const Governor *governor, struct ward *ward, bool is_hot)
{
    if (ward->is_hot != is_hot)
        set_claim(governor, ward, governor->hot_claim, is_hot);
    ward->is_hot = is_hot;
}

// Pauses the process, unless another instance has a window open or counts every call.
// Returns whether it found no armed site to blame.
static bool pause_if_free(Governor *governor, struct ward *ward, bool all)
{
    bool is_free = take_bytes(governor, ward) && !rival_claims(governor, ward, CLAIM_ARMED);

    steer(governor, ward, COMMAND_ALLOW, WINDOW_COST_LIMIT);
    bool is_puzzled = is_free && !breakpoints_pause(ward->breakpoints, all);
    set_claim(governor, ward, CLAIM_WRITING, false);
    steer(governor, ward, COMMAND_ALLOW, STRAY_ALLOWANCE_NS);
    return is_puzzled;
}

// Any new link arms a paused process again. If pausing does not help, the sites are not in our
// charge.
static void handle_stray_traps(Governor *governor, struct ward *ward)
{
    if (pause_if_free(governor, ward, false) && ++ward->strays >= STRAYS_BEFORE_COMPLAINT) {
        ward->strays = 0;
        governor->complaint(ward->identity.id, COMPLAINT_STRAY_TRAPS, governor->context);
    }
}

static void become_exact(Governor *governor, struct ward *ward, enum phase phase)
{
    set_claim(governor, ward, CLAIM_ARMED, phase == PHASE_EXACT);
    set_hot(governor, ward, phase == PHASE_WAITING);
    ward->refused_since = 0;
    if (ward->phase != PHASE_WAITING && ward->phase != PHASE_EXACT) {
        breakpoints_resume(ward->breakpoints, true);
        steer(governor, ward, COMMAND_SET_MODE, MODE_EXACT);
    }
    ward->phase = phase;
    ward->waits = phase == PHASE_WAITING ? ward->waits + 1 : 0;
    if (ward->waits == WAITS_BEFORE_COMPLAINT)
        governor->complaint(ward->identity.id, COMPLAINT_KEPT_ARMED, governor->context);
    set_deadline(governor, ward, phase == PHASE_WAITING ? clock_now() + RIVAL_POLL : NEVER);
}

static void start_sampling(Governor *governor, struct ward *ward)
{
    struct meter_reading reading = steer(governor, ward, COMMAND_SET_MODE, MODE_PAUSED);

    set_claim(governor, ward, CLAIM_ARMED, false);
    ward->phase = PHASE_PAUSED;
    pause_if_free(governor, ward, true);
    schedule_start(&ward->schedule, governor->budget * SPENDING_SHARE, reading);
    set_deadline(governor, ward, reading.now + MILLISECOND);
}

static void open_window(Governor *governor, struct ward *ward)
{
    if (!ward->is_hot && !rival_demands_pause(governor, ward)) {
        become_exact(governor, ward, PHASE_EXACT);
    } else if (ward->is_hot && rival_claims(governor, ward, CLAIM_ARMED)) {
        become_exact(governor, ward, PHASE_WAITING);
    } else if (!take_bytes(governor, ward)) {
        // Only here do we ask often enough to see the breaks between another's turns.
        ward->refused_since = ward->refused_since ?: clock_now();
        set_deadline(governor, ward, clock_now() + BUSY_RETRY);
    } else {
        double share = claims_share(governor->claims, governor->hot_claim, ward->identity.tgid);
        bool rival_is_hot = share < 1;
        ward->schedule.rate = governor->budget * SPENDING_SHARE * share;
        // Before too, or traps on the first sites while the last are being armed would raise an
        // alert.
        steer(governor, ward, COMMAND_ALLOW, WINDOW_COST_LIMIT);
        // Another instance pauses sites of its own choosing, and may have been killed since.
        breakpoints_resume(ward->breakpoints, rival_is_hot || ward->had_rival);
        ward->had_rival = rival_is_hot;
        steer(governor, ward, COMMAND_ALLOW, WINDOW_COST_LIMIT);
        ward->phase = PHASE_WINDOW;
        struct meter_reading reading = steer(governor, ward, COMMAND_SET_MODE, MODE_WINDOW);
        set_deadline(governor, ward, schedule_opened(&ward->schedule, reading));
    }
}

static void close_window(Governor *governor, struct ward *ward)
{
    struct meter_reading reading = steer(governor, ward, COMMAND_SET_MODE, MODE_PAUSED);

    ward->phase = PHASE_PAUSED;
    ward->strays = 0;
    pause_if_free(governor, ward, false);
    set_deadline(governor, ward, schedule_closed(&ward->schedule, reading, g_random_double()));
    set_hot(governor, ward, !schedule_is_calm(&ward->schedule));
}

static void mute(Governor *governor, struct ward *ward)
{
    steer(governor, ward, COMMAND_SET_MODE, MODE_OFF);
    set_claim(governor, ward, CLAIM_ARMED, false);
    set_hot(governor, ward, false);
    ward->phase = PHASE_MUTED;
    ward->deadline = NEVER;
    pause_if_free(governor, ward, true);
}

static void act(Governor *governor, struct ward *ward)
{
    bool alerted = ward->alerted, wants_resume = ward->wants_resume;

    ward->alerted = ward->wants_resume = false;
    ward->deadline = NEVER;
    if (ward->wants_mute || governor->all_muted) {
        mute(governor, ward);
        return;
    }
    if (ward->has_unowned && !rival_claims(governor, ward, CLAIM_ARMED) &&
        !rival_may_pause(governor, ward))
        breakpoints_pause_unowned(ward->breakpoints);
    ward->has_unowned = false;
    switch (ward->phase) {
    case PHASE_MUTED:
        become_exact(governor, ward, PHASE_EXACT);
        break;
    case PHASE_EXACT:
    case PHASE_WAITING:
        if (wants_resume)
            breakpoints_resume(ward->breakpoints, true);
        set_hot(governor, ward, ward->is_hot || alerted);
        if (ward->is_hot && rival_claims(governor, ward, CLAIM_ARMED))
            become_exact(governor, ward, PHASE_WAITING);
        else if (ward->is_hot || rival_demands_pause(governor, ward))
            start_sampling(governor, ward);
        break;
    case PHASE_PAUSED:
        open_window(governor, ward);
        break;
    case PHASE_WINDOW:
        close_window(governor, ward);
        break;
    }
}

static struct ward *find_ward(Governor *governor, uint32_t process)
{
    return g_hash_table_lookup(governor->wards, GUINT_TO_POINTER(process));
}

static int on_alert(void *context, void *data, size_t)
{
    Governor *governor = context;
    struct ward *ward = find_ward(governor, ((struct budget_alert *)data)->id);

    if (ward && ward->phase == PHASE_PAUSED) {
        handle_stray_traps(governor, ward);
    } else if (ward) {
        ward->alerted = true;
        set_deadline(governor, ward, 0);
    }
    return 0;
}

// Where another instance wants to pause a process, we sample it too.
static void poll_rivals(Governor *governor)
{
    governor->has_rivals = claim_held_by_other(governor->claims, CLAIM_PRESENT, 0);
    governor->next_poll = clock_now() + (governor->has_rivals ? RIVAL_POLL : LONELY_POLL);
    if (!governor->has_rivals || !(claim_any_by_other(governor->claims, CLAIM_HOT) ||
                                   claim_any_by_other(governor->claims, governor->hot_claim)))
        return;
    governor->next_poll += g_hash_table_size(governor->wards) * MILLISECOND / 4;
    table_each(struct ward, ward, governor->wards)
        if (ward->phase == PHASE_EXACT && rival_demands_pause(governor, ward))
            set_deadline(governor, ward, 0);
}

// A pause that waits its turn on a busy host lets the target trap all that while.
static void become_urgent(void)
{
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}))
        setpriority(PRIO_PROCESS, gettid(), -20);
    prctl(PR_SET_TIMERSLACK, 1);
}

static int64_t take_turn(void *context)
{
    Governor *governor = context;
    LOCK(&governor->mutex);

    if (!governor->is_urgent)
        become_urgent();
    governor->is_urgent = true;
    ring_buffer__consume(governor->alerts);
    if (governor->budget && clock_now() >= governor->next_poll)
        poll_rivals(governor);

    int64_t next = governor->budget ? governor->next_poll : NEVER;
    table_each(struct ward, ward, governor->timed) {
        if (ward->deadline <= clock_now())
            act(governor, ward);
        next = MIN(next, ward->deadline);
        if (ward->deadline == NEVER)
            g_hash_table_iter_remove(&ward_at);
    }
    governor->mute_is_due = false;
    g_cond_broadcast(&governor->turned);
    return next;
}

static void free_ward(void *data)
{
    struct ward *ward = data;
    breakpoints_free(ward->breakpoints);
    g_free(ward);
}

Governor *governor_start(Kernel *kernel, double budget, bool yields, governor_complaint complaint,
                         void *context)
{
    Governor *governor = g_new0(Governor, 1);

    governor->kernel = kernel;
    governor->budget = budget;
    governor->complaint = complaint;
    governor->context = context;
    governor->claims = claims_open();
    claim_take(governor->claims, CLAIM_PRESENT, 0);
    governor->hot_claim = yields ? CLAIM_HOT_YIELDING : CLAIM_HOT;
    governor->wards = g_hash_table_new_full(nullptr, nullptr, nullptr, free_ward);
    governor->timed = g_hash_table_new(nullptr, nullptr);
    governor->alerts = kernel_ring(kernel, RING_ALERTS, on_alert, governor);
    governor->worker = worker_start("governor", governor->alerts, -1, take_turn, governor);
    return governor;
}

void governor_stop(Governor *governor)
{
    if (!governor)
        return;
    worker_stop(governor->worker);
    ring_buffer__free(governor->alerts);
    g_hash_table_unref(governor->timed);
    g_hash_table_unref(governor->wards);
    close_fd(&governor->claims);
    g_free(governor);
}

static void act_soon(Governor *governor, struct ward *ward)
{
    set_deadline(governor, ward, 0);
    worker_wake(governor->worker);
}

void governor_adopt(Governor *governor, const struct process_identity *identity)
{
    struct ward *ward = g_new0(struct ward, 1);
    struct process_state state;

    ward->identity = *identity;
    ward->deadline = NEVER;
    // A vfork child's memory is its parent's to manage.
    ward->breakpoints = breakpoints_open(identity->borrows_memory ? 0 : (int)identity->pid);
    bool rival_is_hot = rival_demands_pause(governor, ward);
    set_claim(governor, ward, CLAIM_ARMED, !rival_is_hot);

    LOCK(&governor->mutex);
    g_hash_table_insert(governor->wards, GUINT_TO_POINTER(identity->id), ward);
    // Its alert may have come before it was known here.
    ward->alerted = kernel_read_process(governor->kernel, identity, &state) && state.alerted;
    if (ward->alerted || rival_is_hot || governor->all_muted)
        act_soon(governor, ward);
}

void governor_release(Governor *governor, uint32_t process)
{
    LOCK(&governor->mutex);
    struct ward *ward = find_ward(governor, process);
    if (!ward)
        return;
    set_claim(governor, ward, CLAIM_ARMED, false);
    set_claim(governor, ward, CLAIM_WRITING, false);
    set_hot(governor, ward, false);
    g_hash_table_remove(governor->timed, ward);
    g_hash_table_remove(governor->wards, GUINT_TO_POINTER(process));
}

enum placement governor_place(Governor *governor, uint32_t process, uint32_t file,
                              const GArray *sites, enum cover cover, bool pausable)
{
    LOCK(&governor->mutex);
    struct ward *ward = find_ward(governor, process);
    enum placement placement = PLACED_ARMED;
    if (!ward || ward->identity.borrows_memory)
        return placement;

    // An instance that pauses a process has seen the kernel install breakpoints in it.
    bool may_be_paused = cover == COVER_INHERITED || rival_may_pause(governor, ward);
    breakpoints_forget(ward->breakpoints, file);
    array_each(struct placed_site, site, sites) {
        enum site_state state =
            breakpoints_inspect(ward->breakpoints, site->address, site->original);
        bool owned = cover != COVER_NONE &&
                     (state == SITE_ARMED || (state == SITE_PAUSED && may_be_paused && pausable));
        if (pausable && (owned || state == SITE_ARMED))
            breakpoints_add(ward->breakpoints, file, *site, owned);
        ward->has_unowned |= pausable && !owned && state == SITE_ARMED;
        placement = MAX(placement, !owned ? PLACED_NOT : state == SITE_PAUSED ? PLACED_RESUMED : 0);
    }
    ward->wants_resume |= placement == PLACED_RESUMED;
    if (ward->wants_mute ||
        ((ward->wants_resume || ward->has_unowned) && ward->phase <= PHASE_WAITING))
        act_soon(governor, ward);
    else if (ward->phase == PHASE_PAUSED)
        steer(governor, ward, COMMAND_ALLOW, 0);
    return placement;
}

void governor_retire(Governor *governor, uint32_t process, uint32_t file)
{
    LOCK(&governor->mutex);
    struct ward *ward = find_ward(governor, process);
    if (ward)
        breakpoints_forget(ward->breakpoints, file);
}

void governor_mute(Governor *governor, uint32_t process)
{
    LOCK(&governor->mutex);
    struct ward *ward = find_ward(governor, process);
    if (ward) {
        ward->wants_mute = true;
        act_soon(governor, ward);
    }
}

void governor_end_periods(Governor *governor)
{
    LOCK(&governor->mutex);
    table_each(struct ward, ward, governor->timed) {
        if (ward->phase == PHASE_PAUSED || ward->phase == PHASE_WINDOW)
            steer(governor, ward, COMMAND_SET_MODE, MODE_PAUSED);
        if (ward->phase == PHASE_WINDOW)
            steer(governor, ward, COMMAND_SET_MODE, MODE_WINDOW);
    }
}

void governor_mute_all(Governor *governor, bool muted)
{
    LOCK(&governor->mutex);
    governor->all_muted = muted;
    // The kernel searches all claims for each that it is asked about.
    if (muted)
        claim_release_all(governor->claims, CLAIM_ARMED);
    table_each(struct ward, ward, governor->wards)
        set_deadline(governor, ward, 0);
    governor->mute_is_due = true;
    worker_wake(governor->worker);
    while (governor->mute_is_due)
        g_cond_wait(&governor->turned, &governor->mutex);
}
