#include "trace/sampled.h"

#include "base/clock.h"
#include "base/scope.h"
#include "patch/claims.h"
#include "patch/space.h"

#define STEP_EVERY (100 * MILLISECOND)
// What the hooks add to a call and its free, as `make bench` finds it. It cannot be metered.
#define HOOK_NS 2
// Between the calls of a real program they go cold. A loop that calls too often for that is spared.
#define COLD_HOOK_NS 12
#define MOST_COLD_SHARE 0.1
#define STEPS_FOR_A_CLAIM 10 // in which its event must have come

struct family {
    struct implant implant;
    unsigned members;
    bool is_owned[MAX_SLOTS];
    unsigned steps_with_strays;
};

struct samplers {
    Kernel *kernel;
    Ledger *ledger;
    double budget;
    int claims;
    GHashTable *all, *families; // sets
    int64_t next_step;
};

Samplers *samplers_new(Kernel *kernel, Ledger *ledger, double budget)
{
    Samplers samplers = {kernel,
                         ledger,
                         budget,
                         claims_open(),
                         g_hash_table_new(nullptr, nullptr),
                         g_hash_table_new(nullptr, nullptr),
                         0};
    return g_memdup2(&samplers, sizeof(samplers));
}

void samplers_free(Samplers *samplers)
{
    if (!samplers)
        return;
    close_fd(&samplers->claims);
    g_hash_table_unref(samplers->all);
    g_hash_table_unref(samplers->families);
    g_free(samplers);
}

static struct slot *slot_of(const struct sampled *sampled, const struct slot_reading *reading)
{
    return &sampled->family->implant.shared->slots[reading->index];
}

// tracemalloc passes calls on to our hook, but a new allocator in its place would not.
static void check_python(const struct sampled *sampled, const uint64_t calls[BANK_COUNT])
{
    Ledger *ledger = sampled->samplers->ledger;

    if (calls[BANK_PYTHON])
        ledger_retract(ledger, sampled->identity.id, "python_allocator");
    else if (calls[BANK_MALLOC] && sampled->hooks == HOOKS_WHOLE &&
             space_word(sampled->hooking.memory, sampled->hooking.python_malloc) &&
             !hooking_has_python(&sampled->hooking))
        ledger_notice(ledger, sampled->identity.id, "python_allocator",
                      "it has replaced Python's allocator, so small objects may not be counted; "
                      "--no-inject counts them with probes");
}

static void harvest(struct sampled *sampled)
{
    const struct settings *settings = kernel_settings(sampled->samplers->kernel);
    g_autoptr(GArray) keys = g_array_new(false, false, sizeof(struct count_key));
    g_autoptr(GArray) counts = g_array_new(false, false, sizeof(struct count));
    struct harvest crop = {sampled->identity.id,
                           settings->min_size,
                           settings->max_size,
                           sampled->hooking.bank_layers,
                           keys,
                           counts,
                           .look = &sampled->look};

    pointers_each(struct slot_reading, reading, sampled->readings)
        harvest_slot(&crop, reading, sampled->family->implant.shared);
    uint64_t calls = crop.calls[BANK_MALLOC] + crop.calls[BANK_PYTHON];
    int64_t now = clock_now();
    uint64_t cold_ns = MIN(calls * COLD_HOOK_NS,
                           (uint64_t)((double)(now - sampled->harvested_at) * MOST_COLD_SHARE));
    sampled->harvested_at = now;
    if (calls)
        harvest_add(&crop, COUNT_COST, 0, 0, (struct count){0, calls * HOOK_NS + cold_ns});
    if (keys->len)
        ledger_add_counts(
            sampled->samplers->ledger,
            (struct count_batch){(void *)keys->data, (void *)counts->data, keys->len});
    if (sampled->hooking.python_malloc)
        check_python(sampled, crop.calls);
}

static void note_uncounted(const Samplers *samplers, const struct family *family)
{
    if (family->implant.shared->uncounted || family->steps_with_strays > STEPS_FOR_A_CLAIM)
        ledger_notice(
            samplers->ledger, 0, "sampler_full",
            "processes or threads came faster, or in greater numbers, than the sampler has "
            "counters for, so some calls are not counted; --no-inject uses probes");
}

void samplers_harvest(Samplers *samplers)
{
    table_each(struct sampled, sampled, samplers->all)
        harvest(sampled);
    table_each(struct family, family, samplers->families)
        note_uncounted(samplers, family);
}

static struct slot *leader_of(const struct sampled *sampled)
{
    pointers_each(struct slot_reading, reading, sampled->readings)
        if (slot_of(sampled, reading)->leads)
            return slot_of(sampled, reading);
    return nullptr;
}

static void steer(struct sampled *sampled, int64_t now)
{
    struct pace_look *look = &sampled->look;
    struct slot *leader = leader_of(sampled);
    struct process_state state;

    if (!leader || !kernel_read_process(sampled->samplers->kernel, &sampled->identity, &state))
        return;
    look->elapsed_ns = (double)(now - sampled->stepped_at);
    look->sampler_ns = (double)(state.sampler_ns - sampled->sampler_ns);
    look->sampler_traps = (double)(state.sampler_traps - sampled->sampler_traps);
    look->other_ns = (double)(state.spent_ns - sampled->spent_ns);
    look->interval = MIN(leader->interval, MOST_INTERVAL);
    look->remembered = leader->remembered;
    sampled->stepped_at = now;
    sampled->sampler_ns = state.sampler_ns;
    sampled->sampler_traps = state.sampler_traps;
    sampled->spent_ns = state.spent_ns;

    struct pace_order order = pace_step(&sampled->pace, look);
    ledger_set_sampling(sampled->samplers->ledger, sampled->identity.id, (double)look->interval);
    leader->grant = order.grant;
    __atomic_store_n(&leader->interval, order.interval, __ATOMIC_SEQ_CST);
    // A countdown that was drawn for a long interval could last for ever.
    if (order.interval < look->interval)
        pointers_each(struct slot_reading, reading, sampled->readings)
            slot_of(sampled, reading)->owner = 0;
    *look = (struct pace_look){};
}

// A slot whose event was lost belongs to nobody.
static void look_for_strays(struct family *family)
{
    bool has_strays = false;

    for (uint32_t i = 0; i < MAX_SLOTS; i++)
        has_strays |= family->implant.shared->taken[i] && !family->is_owned[i];
    family->steps_with_strays = has_strays ? family->steps_with_strays + 1 : 0;
}

int64_t samplers_step(Samplers *samplers)
{
    int64_t now = clock_now();

    if (!g_hash_table_size(samplers->all))
        return NEVER;
    if (now < samplers->next_step)
        return samplers->next_step;
    table_each(struct family, family, samplers->families)
        look_for_strays(family);
    samplers_harvest(samplers);
    table_each(struct sampled, sampled, samplers->all)
        if (samplers->budget && now - sampled->stepped_at > STEP_EVERY / 2)
            steer(sampled, now);
    return samplers->next_step = now + STEP_EVERY;
}

static struct sampled *add_member(Samplers *samplers, struct family *family,
                                  const struct process_identity *identity,
                                  const struct hooking *hooking)
{
    struct sampled *sampled = g_new(struct sampled, 1);

    *sampled = (struct sampled){.samplers = samplers,
                                .family = family,
                                .identity = *identity,
                                .users = 1,
                                .hooking = *hooking,
                                .readings = g_ptr_array_new_with_free_func(slot_reading_free),
                                .pace = pace_start(samplers->budget),
                                .stepped_at = clock_now(),
                                .harvested_at = clock_now()};
    sampled->hooking.base = family->implant.base;
    family->members++;
    g_hash_table_add(samplers->all, sampled);
    g_hash_table_add(samplers->families, family);
    return sampled;
}

struct sampled *sampled_implant(Samplers *samplers, const struct process_identity *identity,
                                const struct hooking *chosen, bool is_held, GError **error)
{
    const struct settings *settings = kernel_settings(samplers->kernel);
    g_autofree struct family *family = g_new0(struct family, 1);
    struct borrow_request request = {(int)identity->pid, is_held, chosen->call,
                                     .sigreturn = chosen->sigreturn};
    struct hooking hooking = *chosen;
    struct pace pace = pace_start(samplers->budget);

    if (!implant_create(&family->implant, request, identity->tgid, samplers->claims, error))
        return nullptr;
    hooking.base = family->implant.base;
    if (!hooking_prepare(&hooking, !samplers->budget, error)) {
        implant_close(&family->implant, samplers->claims);
        return nullptr;
    }

    struct sampler_shared *shared = family->implant.shared;
    shared->min_size = settings->min_size;
    shared->max_size = settings->max_size;
    shared->seed = (uint64_t)g_random_int() << 32 | g_random_int();
    shared->first_grant = pace_grant(&pace);
    shared->is_exact = !samplers->budget;
    for (enum bank bank = 0; bank < BANK_COUNT; bank++)
        shared->layers[bank] = hooking.bank_layers[bank];
    return add_member(samplers, g_steal_pointer(&family), identity, &hooking);
}

struct sampled *sampled_fork(struct sampled *parent, const struct process_identity *identity)
{
    if (identity->borrows_memory) {
        parent->users++;
        return parent;
    }
    struct sampled *child =
        add_member(parent->samplers, parent->family, identity, &parent->hooking);
    child->hooking.memory = space_open((int)identity->pid);
    child->is_doubtful = parent->hooks != HOOKS_WHOLE || parent->is_doubtful;
    child->hooks = child->is_doubtful ? HOOKS_BEGUN : HOOKS_WHOLE;
    return child;
}

bool sampled_confirm(struct sampled *sampled)
{
    sampled->is_doubtful = !implant_is_in(&sampled->family->implant, (int)sampled->identity.pid) ||
                           !hooking_prepare(&sampled->hooking, !sampled->samplers->budget, nullptr);
    return !sampled->is_doubtful;
}

void sampled_release(struct sampled *sampled)
{
    if (!sampled || --sampled->users)
        return;
    Samplers *samplers = sampled->samplers;
    struct family *family = sampled->family;
    const struct slot *leader = leader_of(sampled);

    harvest(sampled);
    if (leader)
        ledger_set_sampling(samplers->ledger, sampled->identity.id,
                            (double)MIN(leader->interval, MOST_INTERVAL));
    pointers_each(struct slot_reading, reading, sampled->readings) {
        family->is_owned[reading->index] = false;
        implant_vacate(&family->implant, reading->index);
    }
    if (!--family->members) {
        note_uncounted(samplers, family);
        implant_close(&family->implant, samplers->claims);
        g_hash_table_remove(samplers->families, family);
        g_free(family);
    }
    g_hash_table_remove(samplers->all, sampled);
    close_fd(&sampled->hooking.memory);
    g_ptr_array_unref(sampled->readings);
    g_free(sampled);
}

void sampled_add_slot(struct sampled *sampled, uint32_t index)
{
    struct family *family = sampled->family;

    if (index >= MAX_SLOTS || family->is_owned[index])
        return;
    struct slot_reading *reading = g_new0(struct slot_reading, 1);
    reading->index = index;
    g_ptr_array_add(sampled->readings, reading);
    family->is_owned[index] = true;
    family->steps_with_strays = 0;
}

void sampled_announce(const struct sampled *sampled)
{
    ledger_add_allocators(sampled->samplers->ledger, sampled->identity.id, sampled->hooking.layers,
                          nullptr);
    ledger_set_sampling(sampled->samplers->ledger, sampled->identity.id, 0);
}
