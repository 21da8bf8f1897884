#include "trace/recorder.h"

#include "base/scope.h"
#include "kernel/memcg.h"
#include "proc/process.h"
#include "proc/writers.h"
#include "profile/sift.h"
#include "trace/footsteps.h"
#include "trace/ration.h"

#define STEP (100 * MILLISECOND)
#define STEP_FOR_EACH (10 * MILLISECOND) // many cgroups are read less often
#define ROUND SECOND
#define LONGEST_SEARCH_GAP (5 * SECOND)
// For the rest of a group to be killed, and for the victim's files to be closed.
#define SETTLING (50 * MILLISECOND)
#define MOST_FORMER 16

struct recorder {
    Tenancy *tenancy;
    bool is_open; // other cgroups can come to match the target
    Memcg *memcg; // or null
    int writers;
    Session *session; // or null
    Footsteps *footsteps;
    GPtrArray *reels;
    GPtrArray *former; // tenants whose cgroups have gone, and may come back
    GArray *kills;     // that are still to be reported
    GArray *notices;
    int64_t next_step, next_round, next_search;
};

static void free_reel(void *data)
{
    Reel *reel = data;
    spools_free(reel->spools);
    residents_free(reel->residents);
    gauge_free(reel->gauge);
    tenant_free(reel->tenant);
    g_free(reel);
}

Reel *recorder_find(const Recorder *recorder, uint64_t id)
{
    pointers_each(Reel, reel, recorder->reels)
        if (reel->tenant->inode == id)
            return reel;
    return nullptr;
}

// Takes the tenant.
static void add_reel(Recorder *recorder, struct tenant *tenant)
{
    if (recorder_find(recorder, tenant->inode)) {
        tenant_free(tenant);
        return;
    }
    Reel *reel = g_new0(Reel, 1);
    reel->tenant = tenant;
    reel->gauge = gauge_new(tenant);
    reel->residents = residents_new(tenant->directory);
    reel->spools = spools_new(tenant, reel->residents, recorder->writers, recorder->memcg);
    if (!gauge_read(reel->gauge)) {
        free_reel(reel);
        return;
    }
    if (recorder->memcg && !memcg_watch(recorder->memcg, tenant->inode))
        notices_add(
            recorder->notices, "too_many_cgroups",
            "kills are seen in only " G_STRINGIFY(MAX_WATCHED_CGROUPS) " cgroups; name a target");
    g_ptr_array_add(recorder->reels, reel);
    residents_poll(reel->residents, false);
    spools_follow(reel->spools);
}

static bool search(Recorder *recorder, GError **error)
{
    int64_t start = clock_now();
    g_autoptr(GPtrArray) tenants = tenancy_list(recorder->tenancy, error);
    if (tenants)
        tenancy_add_inner(recorder->tenancy, tenants);
    int64_t rested = MIN(ration_next(start, RATION_OF_CHORES), start + LONGEST_SEARCH_GAP);

    recorder->next_search = recorder->is_open ? rested : NEVER;
    while (tenants && tenants->len)
        add_reel(recorder, g_ptr_array_steal_index(tenants, 0));
    return tenants;
}

Recorder *recorder_open(const struct target *target, bool needs_bpf, GError **error)
{
    g_autoptr(Recorder) recorder = g_new(Recorder, 1);
    g_autoptr(GError) failure = nullptr;
    uint32_t namespace;

    *recorder = (Recorder){
        .is_open = !target->pids,
        .writers = writers_open(),
        .footsteps = footsteps_new(),
        .reels = g_ptr_array_new_with_free_func(free_reel),
        .former = g_ptr_array_new_with_free_func((GDestroyNotify)tenant_free),
        .kills = g_array_new(false, false, sizeof(struct oom_kill)),
        .notices = notices_new(),
    };
    if (!proc_own_namespace(&namespace, error) ||
        !(recorder->tenancy = tenancy_open(target, error)))
        return nullptr;
    recorder->memcg = memcg_open(namespace, needs_bpf ? error : &failure);
    if (failure)
        notices_printf(recorder->notices, "no_bpf",
                       "stacks, kills and who pays for a tmpfs file are not seen: %s",
                       failure->message);
    if (!recorder->memcg && !failure)
        return nullptr;
    return search(recorder, target->may_be_absent ? nullptr : error) || target->may_be_absent
               ? g_steal_pointer(&recorder)
               : nullptr;
}

void recorder_free(Recorder *recorder)
{
    if (!recorder)
        return;
    g_ptr_array_unref(recorder->reels);
    g_ptr_array_unref(recorder->former);
    g_array_unref(recorder->kills);
    g_array_unref(recorder->notices);
    footsteps_free(recorder->footsteps);
    close_fd(&recorder->writers);
    memcg_free(recorder->memcg);
    tenancy_free(recorder->tenancy);
    g_free(recorder);
}

void recorder_use_session(Recorder *recorder, Session *session, const char *reason)
{
    recorder->session = session;
    if (reason)
        notices_printf(recorder->notices, "no_stacks", "stacks are not seen: %s", reason);
}

const char *recorder_only_directory(const Recorder *recorder)
{
    const char *directory = nullptr;

    pointers_each(Reel, reel, recorder->reels) {
        if (reel->tenant->is_inner)
            continue;
        if (directory)
            return nullptr;
        directory = reel->tenant->directory;
    }
    return directory;
}

bool recorder_sees_kills(const Recorder *recorder)
{
    return recorder->memcg;
}

int recorder_fd(const Recorder *recorder)
{
    return recorder->memcg ? memcg_fd(recorder->memcg) : -1;
}

int64_t recorder_due(const Recorder *recorder)
{
    return recorder->kills->len ? 0 : recorder->next_step;
}

const GPtrArray *recorder_reels(const Recorder *recorder)
{
    return recorder->reels;
}

static void take_events(Recorder *recorder)
{
    g_autoptr(GArray) programs = g_array_new(false, false, sizeof(struct sighting));

    if (recorder->memcg)
        memcg_take(recorder->memcg, recorder->kills, programs);
    array_each(struct sighting, program, programs) {
        Reel *reel = recorder_find(recorder, program->cgroup);
        if (!reel)
            continue;
        residents_add_program(reel->residents, program);
        reel->has_newcomers = true;
    }
}

// A child that was forked and has gone between two polls is known only to the session.
static void on_closed(uint64_t file, int pid, void *context)
{
    Recorder *recorder = context;
    const char *comm = footsteps_comm(recorder->footsteps, pid);

    pointers_each(Reel, reel, recorder->reels) {
        struct actor writer = residents_actor(reel->residents, pid);
        if (writer.pid || comm)
            spools_add_writer(reel->spools, file,
                              writer.pid ? writer : (struct actor){pid, comm, true});
    }
}

static void take_stacks_and_writers(Recorder *recorder)
{
    if (recorder->session) {
        g_autoptr(Profile) period = session_snapshot(recorder->session);
        profile_sift(period, &(struct filter){}, false);
        footsteps_add(recorder->footsteps, period);
    }
    take_events(recorder);
    writers_read(recorder->writers, on_closed, recorder);
}

static Account *draw_up(Recorder *recorder, Reel *reel, enum occasion occasion)
{
    Account *account = account_new(occasion);

    notices_add_all(account->notices, recorder->notices);
    gauge_describe(reel->gauge, account);
    spools_describe(reel->spools, account);
    residents_describe(reel->residents, account);
    footsteps_describe(recorder->footsteps, account);
    return account;
}

Account *recorder_account(Recorder *recorder, Reel *reel, enum occasion occasion)
{
    struct charge charge;

    take_stacks_and_writers(recorder);
    if (reel->has_gone || !gauge_read(reel->gauge))
        return nullptr;
    if (recorder->memcg && memcg_read(recorder->memcg, reel->tenant->directory, &charge))
        gauge_add_slab(reel->gauge, &charge);
    residents_poll(reel->residents, true);
    return draw_up(recorder, reel, occasion);
}

// Removes the kills in one cgroup that are so close to the first as to be one event.
static void take_victims(Recorder *recorder, Reel *reel, const struct oom_kill *first)
{
    for (unsigned i = recorder->kills->len; i--;) {
        const struct oom_kill *kill = &g_array_index(recorder->kills, struct oom_kill, i);
        if (kill->victim.cgroup != first->victim.cgroup ||
            kill->time_ns > first->time_ns + SETTLING)
            continue;
        if (reel)
            residents_add_victim(reel->residents, kill);
        g_array_remove_index(recorder->kills, i);
    }
}

static Account *account_for_kill(Recorder *recorder)
{
    struct oom_kill kill = g_array_index(recorder->kills, struct oom_kill, 0);
    Reel *reel = recorder_find(recorder, kill.victim.cgroup);
    bool is_whole = false;

    if (reel) {
        is_whole = gauge_add_kill(reel->gauge, &kill, residents_add_victim(reel->residents, &kill));
        residents_poll(reel->residents, false);
        g_usleep(CLAMP(kill.time_ns + SETTLING - clock_now(), 0, SETTLING) / MICROSECOND);
        take_stacks_and_writers(recorder);
    }
    take_victims(recorder, reel, &kill);
    if (!reel)
        return nullptr;
    Account *account = draw_up(recorder, reel, OCCASION_KILL);
    if (kill.limit_usage < kill.charge.of[CHARGE_USAGE] - 4 * CHARGE_NOISE && account->was_at_limit)
        notices_add(account->notices, "inner_limit",
                    "the limit that was reached is that of a new cgroup within this one, so the "
                    "cause is the victim's and may not be the whole's");
    if (!is_whole)
        notices_add(account->notices, "kinds_stale",
                    "the kernel's counters by kind did not add up at the kill, so the nearest "
                    "reading stands in for them, with the victim's growth");
    return account;
}

static void retire(Recorder *recorder, unsigned index)
{
    Reel *reel = recorder->reels->pdata[index];

    if (recorder->memcg)
        memcg_forget(recorder->memcg, reel->tenant->inode);
    if (recorder->former->len == MOST_FORMER)
        g_ptr_array_remove_index(recorder->former, 0);
    if (recorder->is_open && !reel->tenant->is_inner)
        g_ptr_array_add(recorder->former, g_steal_pointer(&reel->tenant));
    g_ptr_array_remove_index(recorder->reels, index);
}

// A container that comes back may die again before the next search.
static void look_for_successors(Recorder *recorder)
{
    for (unsigned i = recorder->former->len; i--;) {
        struct tenant *tenant = tenancy_successor(recorder->tenancy, recorder->former->pdata[i]);
        if (tenant) {
            g_ptr_array_remove_index(recorder->former, i);
            add_reel(recorder, tenant);
        }
    }
}

static void read_reel(Reel *reel, bool is_round)
{
    reel->has_gone = !gauge_read(reel->gauge);
    reel->was_polled =
        !reel->has_gone && (is_round || reel->has_newcomers || spools_are_stale(reel->spools));
    reel->has_newcomers = false;
    if (reel->was_polled)
        residents_poll(reel->residents, false);
}

// Nothing is let go of while a kill waits, since its account may need it.
static void tidy(Recorder *recorder, bool is_round)
{
    for (unsigned i = recorder->reels->len; i--;) {
        Reel *reel = recorder->reels->pdata[i];
        if (reel->has_gone) {
            retire(recorder, i);
            continue;
        }
        if (reel->was_polled)
            spools_follow(reel->spools);
        if (is_round) {
            residents_sweep(reel->residents);
            spools_poll(reel->spools, gauge_charge(reel->gauge));
        }
    }
}

void recorder_step(Recorder *recorder, void (*report)(const Account *account, void *context),
                   void *context)
{
    take_events(recorder);
    if (recorder->kills->len) {
        g_autoptr(Account) account = account_for_kill(recorder);
        if (account)
            report(account, context);
    }
    int64_t now = clock_now();
    if (now < recorder->next_step)
        return;

    bool is_round = now >= recorder->next_round;
    recorder->next_step = now + MAX(STEP, recorder->reels->len * STEP_FOR_EACH);
    pointers_each(Reel, reel, recorder->reels)
        read_reel(reel, is_round);
    if (is_round) {
        recorder->next_round = now + ROUND;
        take_stacks_and_writers(recorder);
    }
    take_events(recorder);
    if (!recorder->kills->len)
        tidy(recorder, is_round);
    look_for_successors(recorder);
    if (now >= recorder->next_search)
        search(recorder, nullptr);
}
