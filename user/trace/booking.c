// Books the kernel's counts, be they exact, from windows or from samples, in the ledger's rows.
#include "trace/entries.h"

#include "base/scope.h"

#include <math.h>

#define MAX_STACK_ROWS (2 << 20)
#define OTEL_INTERVAL (512 << 10) // the usual one; a program's own sampler does not tell us

struct booking {
    Ledger *ledger;
    struct process *process;
};

static void book_stack(struct booking *booking, const struct count_key *key,
                       const struct tally *tally)
{
    struct process *process = booking->process;
    struct row wanted = {.layer = key->layer, .key = key->what};
    struct row *row = g_hash_table_lookup(process->stacks, &wanted);

    if (!row && booking->ledger->stack_rows < MAX_STACK_ROWS) {
        booking->ledger->stack_rows++;
        row = rows_get(process->stacks, key->layer, key->what);
    }
    if (row)
        tally_add(&row->tally, tally);
    else
        amount_add(&process->lost[LOSS_STACK_TABLE_FULL], tally->calls);
}

static void book(const struct count_key *key, const struct tally *tally, void *context)
{
    struct booking *booking = context;
    struct process *process = booking->process;

    if (key->kind == COUNT_SIZE) {
        struct row *row = rows_get(process->sizes, key->layer, key->what);
        row->max = size_row_of(booking->ledger->measures.by_class, key->layer, key->what).max;
        tally_add(&row->tally, tally);
        process->about.layers |= LAYER_BIT(key->layer) & ~LAYER_BIT(LAYER_MMAP);
    } else if (key->kind == COUNT_STACK) {
        book_stack(booking, key, tally);
    } else if (key->kind == COUNT_TOTAL) {
        tally_add(&process->total, tally);
    } else if (key->kind == COUNT_OVERSIZE) {
        amount_add(&process->oversize_calls, tally->calls);
    }
}

static void add_sample(Ledger *ledger, struct entry *entry, const struct sample *sample)
{
    if (sample->key.window) {
        entry->estimator = entry->estimator ? entry->estimator : estimator_new();
        estimator_add(entry->estimator, sample);
        return;
    }
    struct tally tally = {amount_exact((double)sample->count.calls),
                          amount_exact((double)sample->count.bytes),
                          {.value = (double)sample->usable,
                           .over = (double)sample->slack,
                           .estimated = sample->slack}};
    book(&sample->key, &tally, &(struct booking){ledger, entry->process});
}

// Sums and their variances come in entries of their own.
static struct amount weighted(uint64_t figure, double unit, bool is_spread)
{
    return is_spread ? (struct amount){0, ldexp((double)figure, SPREAD_SHIFT) / unit / unit,
                                       .estimated = figure}
                     : amount_exact((double)figure / unit);
}

static void add_weighted(Ledger *ledger, struct entry *entry, struct count_key key,
                         struct count count)
{
    bool is_spread = key.layer & COUNT_SPREAD;
    struct tally tally = {.calls = weighted(count.calls, CALL_UNITS, is_spread),
                          .bytes = weighted(count.bytes, 1, is_spread)};
    struct booking booking = {ledger, entry->process};

    key.layer &= ~(COUNT_WEIGHTED | COUNT_SPREAD);
    if (key.kind == COUNT_SIZE) {
        key.what = size_row_of(ledger->measures.by_class, key.layer, key.what).min;
        book(&(struct count_key){.kind = COUNT_TOTAL}, &tally, &booking);
    }
    book(&key, &tally, &booking);
}

static void tell_heaps(Ledger *ledger, struct count_batch batch)
{
    for (unsigned i = 0; i < batch.length; i++) {
        if (batch.keys[i].kind == COUNT_SIZE && (batch.keys[i].layer & COUNT_SPREAD) &&
            batch.keys[i].layer != (LAYER_TOUCH | COUNT_SPREAD))
            ledger_set_sampling(ledger, batch.keys[i].process, OTEL_INTERVAL);
        if (batch.keys[i].kind != COUNT_LIFETIME)
            continue;
        struct amount calls = weighted(batch.counts[i].calls, CALL_UNITS, false);
        amount_add(&calls, weighted(batch.counts[i].bytes, CALL_UNITS, true));
        heaps_add_lifetimes(ledger->heaps, batch.keys[i].process, batch.keys[i].what, calls);
    }
}

static void book_cost(struct entry *entry, const struct sample *sample)
{
    entry->process->cost_ns += (double)sample->count.bytes;
    if (sample->key.layer == LAYER_TOUCH)
        entry->touch_shift = MAX(entry->touch_shift, (int)sample->key.what);
    else if (sample->key.window && (sample->key.what & COST_DOUBTFUL))
        notices_add(entry->process->notices, "other_tracer",
                    "another tracer has a return probe on its allocator, which makes "
                    "calls dearer to count and estimates less sure");
}

void ledger_add_counts(Ledger *ledger, struct count_batch batch)
{
    tell_heaps(ledger, batch);
    LOCK(&ledger->mutex);
    for (unsigned i = 0; i < batch.length; i++) {
        struct sample sample = {batch.keys[i], batch.counts[i], 0, 0};
        struct entry *entry = ledger_entry(ledger, sample.key.process);
        uint64_t calls = sample.count.calls, size = sample.key.what;

        if (entry->omitted)
            continue;
        if (sample.key.layer & (COUNT_WEIGHTED | COUNT_SPREAD)) {
            add_weighted(ledger, entry, sample.key, sample.count);
            continue;
        }
        if (sample.key.kind == COUNT_COST)
            book_cost(entry, &sample);
        if (sample.key.kind == COUNT_SIZE) {
            struct size_class class =
                size_row_of(ledger->measures.by_class, sample.key.layer, size);
            bool is_one_class = class.usable == class.max;
            sample.usable = is_one_class ? calls * class.usable
                                         : sample.count.bytes + calls * (class.usable - size);
            sample.slack = calls * class.slack;
            sample.key.what = class.min;
            add_sample(ledger, entry, &sample);
            sample.key.kind = COUNT_TOTAL;
            sample.key.layer = sample.key.what = 0;
        }
        add_sample(ledger, entry, &sample);
    }
}

void ledger_settle(Ledger *ledger, struct trap trap)
{
    LOCK(&ledger->mutex);
    table_each(struct entry, entry, ledger->entries)
        if (entry->estimator)
            entry->unspoken_ns = estimator_settle(entry->estimator, trap, book,
                                                  &(struct booking){ledger, entry->process});
}
