#include "trace/collector.h"

#include "base/clock.h"
#include "base/scope.h"
#include "trace/calibration.h"
#include "trace/worker.h"

// Long enough to hold some twenty windows, from which the spread of an estimate is taken.
#define SETTLE_EVERY (500 * MILLISECOND)
#define STEP_EVERY (250 * MILLISECOND)

struct collector {
    Kernel *kernel;
    Ledger *ledger;
    Namer *namer;
    Calibration *calibration;
    struct ring_buffer *stacks;
    Worker *worker;

    GMutex mutex;
    bool table_is_filling;
    int64_t next_settle, next_step;
};

static int on_stack(void *context, void *data, size_t size)
{
    Collector *collector = context;
    if (size)
        namer_add_stack(collector->namer, data);
    else
        collector->table_is_filling = true;
    return 0;
}

static int on_code(void *context, void *data, size_t size)
{
    Collector *collector = context;
    namer_add_code(collector->namer, data, size);
    return 0;
}

static void take_counts(Collector *collector)
{
    ledger_add_counts(collector->ledger, kernel_take_counts(collector->kernel));
    // After the counts, so that each stack that they name has arrived.
    collector->table_is_filling = false;
    ring_buffer__consume(collector->stacks);
}

static void settle(Collector *collector)
{
    take_counts(collector);
    ledger_settle(collector->ledger, calibration_update(collector->calibration));
    collector->next_settle = clock_now() + SETTLE_EVERY;
}

static int64_t take_turn(void *context)
{
    Collector *collector = context;
    LOCK(&collector->mutex);

    ring_buffer__consume(collector->stacks);
    heaps_take_mappings(ledger_heaps(collector->ledger));
    if (clock_now() >= collector->next_settle)
        settle(collector);
    else if (collector->table_is_filling)
        take_counts(collector);
    if (clock_now() >= collector->next_step) {
        heaps_step(ledger_heaps(collector->ledger));
        collector->next_step = clock_now() + STEP_EVERY;
    }
    return collector->table_is_filling ? 0 : MIN(collector->next_settle, collector->next_step);
}

Collector *collector_start(Kernel *kernel, Ledger *ledger, Namer *namer, GError **error)
{
    Calibration *calibration = calibration_start(kernel, error);
    if (!calibration)
        return nullptr;

    Collector *collector = g_new0(Collector, 1);
    *collector = (Collector){.kernel = kernel,
                             .ledger = ledger,
                             .namer = namer,
                             .calibration = calibration,
                             .next_settle = clock_now() + SETTLE_EVERY};
    collector->stacks = kernel_ring(kernel, RING_STACKS, on_stack, collector);
    kernel_add_ring(kernel, collector->stacks, RING_CODES, on_code, collector);
    collector->worker = worker_start("collector", collector->stacks,
                                     heaps_mappings_fd(ledger_heaps(ledger)), take_turn, collector);
    return collector;
}

void collector_stop(Collector *collector)
{
    if (!collector)
        return;
    worker_stop(collector->worker);
    settle(collector);
    heaps_take_mappings(ledger_heaps(collector->ledger));
    heaps_freeze(ledger_heaps(collector->ledger));
    calibration_stop(collector->calibration);
    ring_buffer__free(collector->stacks);
    g_free(collector);
}

void collector_flush(Collector *collector)
{
    LOCK(&collector->mutex);
    settle(collector);
}
