#include "trace/footsteps.h"

#include "base/scope.h"

#define GENERATION_SECONDS 60
#define MOST_ROWS 512
// A process that has ended may prove to be a victim, or a file's writer.
#define AFTERLIFE_SECONDS 3

struct trail {
    struct process *older, *newer; // the second has the live blocks
    double absent_seconds;
};

struct footsteps {
    GHashTable *trails; // by pid
    struct amount lost[LOSS_COUNT];
    GArray *notices;
};

static void free_trail(void *data)
{
    struct trail *trail = data;
    process_free(trail->older);
    process_free(trail->newer);
    g_free(trail);
}

Footsteps *footsteps_new(void)
{
    Footsteps *footsteps = g_new0(Footsteps, 1);
    footsteps->trails = g_hash_table_new_full(nullptr, nullptr, nullptr, free_trail);
    footsteps->notices = notices_new();
    return footsteps;
}

void footsteps_free(Footsteps *footsteps)
{
    if (!footsteps)
        return;
    g_hash_table_unref(footsteps->trails);
    g_array_unref(footsteps->notices);
    g_free(footsteps);
}

static double weight_of(const struct row *row)
{
    return row->layer == LAYER_TOUCH ? row->tally.bytes.value
           : row->holding            ? row->holding->bytes.value
                                     : 0;
}

static int heaviest_first(const void *left, const void *right)
{
    return COMPARE(weight_of(*(struct row *const *)right), weight_of(*(struct row *const *)left));
}

static void keep_heaviest(struct process *process)
{
    if (g_hash_table_size(process->stacks) <= 2 * MOST_ROWS)
        return;
    g_autoptr(GPtrArray) rows = g_ptr_array_new();
    table_each(struct row, row, process->stacks)
        g_ptr_array_add(rows, row);
    g_ptr_array_sort(rows, heaviest_first);
    for (unsigned i = MOST_ROWS; i < rows->len; i++)
        g_hash_table_remove(process->stacks, rows->pdata[i]);
}

static void extend(struct trail *trail, const struct process *process)
{
    if (trail->newer->seconds >= GENERATION_SECONDS && !process->about.ended) {
        process_free(trail->older);
        trail->older = trail->newer;
        trail->newer = process_new(&process->about);
    }
    if (process->heap || !process->about.ended)
        process_drop_levels(trail->newer);
    process_add(trail->newer, process);
    keep_heaviest(trail->newer);
    trail->newer->about = process->about;
    process_hold_names(trail->newer);
    trail->newer->seconds += process->seconds;
    trail->absent_seconds = 0;
}

void footsteps_add(Footsteps *footsteps, const Profile *period)
{
    struct amount lost[LOSS_COUNT];

    profile_losses(period, lost);
    for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
        amount_add(&footsteps->lost[loss], lost[loss]);
    notices_add_all(footsteps->notices, period->notices);
    table_each(struct trail, trail, footsteps->trails) {
        if (trail->absent_seconds > AFTERLIFE_SECONDS)
            g_hash_table_iter_remove(&trail_at);
        else
            trail->absent_seconds += period->seconds;
    }

    pointers_each(struct process, process, period->processes) {
        void *pid = GINT_TO_POINTER(process->about.pid);
        struct trail *trail = g_hash_table_lookup(footsteps->trails, pid);
        // A later program has a higher id, and none of the former's memory.
        if (!trail || trail->newer->about.id < process->about.id) {
            trail = g_new0(struct trail, 1);
            trail->newer = process_new(&process->about);
            g_hash_table_insert(footsteps->trails, pid, trail);
        }
        if (trail->newer->about.id == process->about.id)
            extend(trail, process);
    }
}

const char *footsteps_comm(const Footsteps *footsteps, int pid)
{
    const struct trail *trail = g_hash_table_lookup(footsteps->trails, GINT_TO_POINTER(pid));
    return trail ? trail->newer->about.comm : nullptr;
}

static void describe(const struct trail *trail, struct occupant *occupant)
{
    occupant->touched = g_array_new(false, false, sizeof(struct code));
    occupant->touched_seconds = trail->newer->seconds + (trail->older ? trail->older->seconds : 0);
    codes_add(occupant->touched, trail->newer, true);
    if (trail->older)
        codes_add(occupant->touched, trail->older, true);
    if (trail->newer->heap) {
        occupant->live = g_array_new(false, false, sizeof(struct code));
        occupant->live_bytes = trail->newer->heap->total.bytes;
        codes_add(occupant->live, trail->newer, false);
    }
    notices_add_all(occupant->notices, trail->newer->notices);
}

void footsteps_describe(const Footsteps *footsteps, Account *account)
{
    memcpy(account->lost, footsteps->lost, sizeof(account->lost));
    notices_add_all(account->notices, footsteps->notices);
    array_each(struct occupant, occupant, account->occupants) {
        const struct trail *trail =
            g_hash_table_lookup(footsteps->trails, GINT_TO_POINTER(occupant->pid));
        if (trail)
            describe(trail, occupant);
    }
}
