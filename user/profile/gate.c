#include "profile/gate.h"

#include "base/scope.h"
#include "base/units.h"
#include "profile/outlook.h"

// Each of these means that there may be live blocks which were not counted.
static const enum loss hiding_losses[] = {
    LOSS_THREAD_TABLE_FULL, LOSS_SIZE_UNREADABLE,    LOSS_MAPPING_UNPLACED, LOSS_LIVE_TABLE_FULL,
    LOSS_LIVE_UNFOLLOWED,   LOSS_PROCESS_TABLE_FULL, LOSS_PROCESS_EVENT};

struct level {
    struct about about;
    struct amount bytes;
    char *doubt; // or null
};

struct gate {
    GHashTable *levels; // by pid and start, so that an exec replaces the program before it
    enum loss loss;     // one that hides blocks, if there was any
};

static unsigned hash_level(const void *key)
{
    return ((const struct level *)key)->about.pid;
}

static int levels_equal(const void *left, const void *right)
{
    const struct level *a = left, *b = right;
    return a->about.pid == b->about.pid && a->about.start_time == b->about.start_time;
}

static void free_level(void *data)
{
    g_free(((struct level *)data)->doubt);
    g_free(data);
}

Gate *gate_new(void)
{
    Gate *gate = g_new0(Gate, 1);
    gate->levels = g_hash_table_new_full(hash_level, levels_equal, free_level, nullptr);
    return gate;
}

void gate_free(Gate *gate)
{
    if (!gate)
        return;
    g_hash_table_unref(gate->levels);
    g_free(gate);
}

static const char *doubt_of(const struct process *process)
{
    const char *caveat = process_live_caveat(process);

    if (caveat)
        return caveat;
    // A child can be gone before it has probes, or a call.
    if (process->heap || (process->about.ended && !process->total.calls.value))
        return nullptr;
    return "its blocks were not followed; use --inject or --exact";
}

static void add_process(Gate *gate, const struct process *process)
{
    const struct about *about = &process->about;
    struct level level = {.about = *about};
    const struct level *known = g_hash_table_lookup(gate->levels, &level);
    const char *doubt = doubt_of(process);

    // Its last calls can come a period after its end.
    if (known &&
        (known->about.id > about->id || (known->about.id == about->id && known->about.ended)))
        return;
    if (process->heap)
        level.bytes = process->heap->total.bytes;
    if (doubt)
        level.doubt = g_strdup_printf("%s (pid %d): %s", about->comm, about->pid, doubt);
    g_hash_table_add(gate->levels, g_memdup2(&level, sizeof(level)));
}

void gate_add(Gate *gate, const Profile *period)
{
    struct amount lost[LOSS_COUNT];

    profile_losses(period, lost);
    for (size_t i = 0; i < G_N_ELEMENTS(hiding_losses); i++)
        if (lost[hiding_losses[i]].value > 0)
            gate->loss = hiding_losses[i];
    if (period->measures.filtered && lost[LOSS_STACK_TABLE_FULL].value > 0)
        gate->loss = LOSS_STACK_TABLE_FULL;
    pointers_each(struct process, process, period->processes)
        add_process(gate, process);
}

#define IN_DOUBT "--fail-over cannot be decided: "

static bool is_certain(const Gate *gate, struct amount bytes, uint64_t limit, GError **error)
{
    if (!g_hash_table_size(gate->levels))
        return fail(error, IN_DOUBT "no process has matched the target");
    table_each(struct level, level, gate->levels)
        if (level->doubt)
            return fail(error, IN_DOUBT "%s", level->doubt);
    if (gate->loss)
        return fail(error,
                    IN_DOUBT "%s (%s); --min-size or a narrower target leaves fewer to follow",
                    loss_meaning(gate->loss), loss_name(gate->loss));
    if (amount_high(bytes) > (double)limit)
        return fail(error, IN_DOUBT "the live heap is an estimate, from %s to %s; use --exact",
                    format_bytes(amount_low(bytes)).text, format_bytes(amount_high(bytes)).text);
    return true;
}

enum passage gate_decide(const Gate *gate, uint64_t limit, GError **error)
{
    struct amount bytes = {};

    table_each(struct level, level, gate->levels)
        amount_add(&bytes, level->bytes);
    if (amount_low(bytes) <= (double)limit)
        return is_certain(gate, bytes, limit, error) ? GATE_PASSED : GATE_IN_DOUBT;
    (void)fail(error, "%s%.0f bytes are live at the end, and --fail-over allows %.0f",
               bytes.estimated ? "about " : "", bytes.value, (double)limit);
    return GATE_EXCEEDED;
}
