#include "profile/account.h"

#include "base/scope.h"

#include <fnmatch.h>
#include <string.h>

// Counters that are read at different moments differ by this much anyway.
#define SHARES_TOLERANCE 1.03

static void clear_occupant(void *data)
{
    struct occupant *occupant = data;
    g_clear_pointer(&occupant->touched, g_array_unref);
    g_clear_pointer(&occupant->live, g_array_unref);
    g_array_unref(occupant->notices);
}

static void clear_spool(void *spool)
{
    g_free(((struct spool *)spool)->path);
}

Account *account_new(enum occasion occasion)
{
    Account *account = g_new0(Account, 1);

    account->occasion = occasion;
    account->occupants = g_array_new(false, false, sizeof(struct occupant));
    account->spools = g_array_new(false, false, sizeof(struct spool));
    account->history = g_array_new(false, false, sizeof(struct moment));
    account->notices = notices_new();
    g_array_set_clear_func(account->occupants, clear_occupant);
    g_array_set_clear_func(account->spools, clear_spool);
    return account;
}

void account_free(Account *account)
{
    if (!account)
        return;
    g_array_unref(account->occupants);
    g_array_unref(account->spools);
    g_array_unref(account->history);
    g_array_unref(account->notices);
    g_free(account);
}

static int compare_occupants(const void *left, const void *right)
{
    const struct occupant *a = left, *b = right;
    return COMPARE(b->anonymous.value, a->anonymous.value) ?: COMPARE(a->pid, b->pid);
}

void account_settle(Account *account)
{
    double charged = (double)account->standing.charge.of[CHARGE_ANON], sum = 0;
    double all_shared = 0;

    array_each(struct occupant, occupant, account->occupants) {
        sum += occupant->anonymous.value;
        all_shared += (double)occupant->anonymous_rss - occupant->anonymous.value;
    }
    // A worker has been forked since the shares were measured, or has brought pages in with it.
    if (sum > charged * SHARES_TOLERANCE + 4 * CHARGE_NOISE) {
        array_each(struct occupant, occupant, account->occupants) {
            double most = occupant->anonymous.value, share = most * charged / sum;
            occupant->anonymous = (struct amount){share, .under = share - (most - (sum - charged)),
                                                  .over = most - share, .estimated = true};
        }
    }
    // Or one has left, and the pages that it shared now count for the others.
    if (account->occasion == OCCASION_KILL && sum * SHARES_TOLERANCE + 4 * CHARGE_NOISE < charged) {
        array_each(struct occupant, occupant, account->occupants) {
            double shared = (double)occupant->anonymous_rss - occupant->anonymous.value;
            if (shared <= 0)
                continue;
            double more = shared * MIN((charged - sum) / all_shared, 1);
            occupant->anonymous = (struct amount){occupant->anonymous.value + more, .under = more,
                                                  .over = shared - more, .estimated = true};
        }
    }
    g_array_sort(account->occupants, compare_occupants);
}

int64_t account_growth(const Account *account, enum kind kind)
{
    return charge_of_kind(&account->standing.charge, kind) -
           charge_of_kind(&g_array_index(account->history, struct moment, 0).charge, kind);
}

static bool matches_any(const char *name, const char *const *globs)
{
    for (; *globs; globs++)
        if (!fnmatch(*globs, name, 0))
            return true;
    return false;
}

// A page is mostly first touched by an allocator or by a copy, on behalf of a caller.
static bool is_plumbing(const struct frame *frame)
{
    static const char *const modules[] = {
        "*heapsnoop-sampler*", "*/libc.so*",      "*/libc-2.*",     "*/ld-musl-*",
        "*/libjemalloc.*",     "*/libmimalloc.*", "*/libtcmalloc*", nullptr};
    static const char *const functions[] = {"mem[scm][epo][tyv]*",
                                            "__mem[scm][epo][tyv]*",
                                            "[mc]alloc",
                                            "realloc",
                                            "__libc_*alloc",
                                            "_int_*alloc",
                                            "sysmalloc*",
                                            "runtime.m[ae][lm]*",
                                            nullptr};

    return frame->kind == FRAME_NATIVE && ((frame->module && matches_any(frame->module, modules)) ||
                                           matches_any(frame->function, functions));
}

static unsigned first_own_frame(const struct backtrace *backtrace)
{
    for (unsigned i = 0; i < backtrace->depth; i++)
        if (!is_plumbing(backtrace->frames[i]))
            return i;
    return 0;
}

// Names are interned, so their addresses stand for them.
static uint64_t reading_of(const struct code *code)
{
    uint64_t hash = code->backtrace->cut;

    for (unsigned i = code->first; i < code->backtrace->depth; i++) {
        const struct frame *frame = code->backtrace->frames[i];
        uint64_t parts[] = {(uintptr_t)frame->function, (uintptr_t)frame->file, frame->line};
        for (size_t part = 0; part < G_N_ELEMENTS(parts); part++)
            hash = (hash ^ hash >> 29 ^ parts[part]) * 0x9e3779b97f4a7c15ULL;
    }
    return hash;
}

static void merge_alike(GArray *codes)
{
    g_autoptr(GHashTable) firsts = g_hash_table_new(nullptr, nullptr);
    struct code *kept = (void *)codes->data;

    array_each(struct code, code, codes) {
        void *key = GSIZE_TO_POINTER(reading_of(code));
        struct code *first = g_hash_table_lookup(firsts, key);
        if (first) {
            amount_add(&first->bytes, code->bytes);
        } else {
            *kept = *code;
            g_hash_table_insert(firsts, key, kept++);
        }
    }
    g_array_set_size(codes, g_hash_table_size(firsts));
}

static int compare_codes(const void *left, const void *right)
{
    return COMPARE(((const struct code *)right)->bytes.value,
                   ((const struct code *)left)->bytes.value);
}

void codes_add(GArray *codes, const struct process *process, bool touches)
{
    table_each(struct row, row, process->stacks) {
        if (touches ? row->layer != LAYER_TOUCH : !row->holding)
            continue;
        struct code code = {row->backtrace, first_own_frame(row->backtrace),
                            touches ? row->tally.bytes : row->holding->bytes};
        if (code.bytes.value > 0)
            g_array_append_val(codes, code);
    }
    merge_alike(codes);
    g_array_sort(codes, compare_codes);
}

int64_t occupant_kept(const struct occupant *occupant)
{
    int64_t kept = 0;

    if (!occupant->census || !occupant->census->tables[TABLE_HEAPS])
        return UNCOUNTED;
    pointers_each(struct census_row, heap, occupant->census->tables[TABLE_HEAPS])
        kept += MAX(heap->of[OF_FREE_RESIDENT], 0);
    return kept;
}
