#include "trace/entries.h"

#include "base/clock.h"
#include "base/scope.h"
#include "proc/process.h"
#include "profile/thinning.h"

#include <math.h>

#define NOTABLE_UNSPOKEN_NS MILLISECOND

static void free_entry(void *data)
{
    struct entry *entry = data;
    process_free(entry->process);
    estimator_free(entry->estimator);
    close_fd(&entry->statm);
    g_free(entry);
}

Ledger *ledger_new(Kernel *kernel, Namer *namer, struct measures measures)
{
    Ledger *ledger = g_new0(Ledger, 1);
    ledger->kernel = kernel;
    ledger->namer = namer;
    ledger->heaps = heaps_new(kernel, namer, measures);
    ledger->measures = measures;
    ledger->entries = g_hash_table_new_full(nullptr, nullptr, nullptr, free_entry);
    ledger->notices = notices_new();
    ledger->since = clock_now();
    ledger->last_look = NEVER;
    return ledger;
}

void ledger_free(Ledger *ledger)
{
    if (!ledger)
        return;
    g_hash_table_unref(ledger->entries);
    g_array_unref(ledger->notices);
    heaps_free(ledger->heaps);
    g_free(ledger);
}

Heaps *ledger_heaps(const Ledger *ledger)
{
    return ledger->heaps;
}

struct entry *ledger_entry(Ledger *ledger, uint32_t id)
{
    struct entry *entry = g_hash_table_lookup(ledger->entries, GUINT_TO_POINTER(id));
    if (!entry) {
        entry = g_new0(struct entry, 1);
        entry->statm = -1;
        entry->until = NEVER;
        entry->process = process_new(&(struct about){.id = id, .rss = -1, .rss_growth = NAN});
        g_hash_table_insert(ledger->entries, GUINT_TO_POINTER(id), entry);
    }
    return entry;
}

static void set_comm(struct entry *entry, const char comm[COMM_LENGTH])
{
    g_autofree char *name = g_strndup(comm, COMM_LENGTH - 1);
    entry->process->about.comm = name;
    process_hold_names(entry->process);
}

static void refresh(struct entry *entry, int64_t now)
{
    struct about *about = &entry->process->about;
    int64_t rss = proc_read_rss(entry->statm);

    if (rss < 0)
        return;
    if (about->rss >= 0 && now > entry->rss_time)
        about->rss_growth =
            (double)(rss - about->rss) * 60 * SECOND / (double)(now - entry->rss_time);
    about->rss = rss;
    entry->rss_time = now;
}

void ledger_open(Ledger *ledger, const struct process_identity *identity, int64_t now)
{
    auto_fd statm = proc_open((int)identity->pid, "statm");
    LOCK(&ledger->mutex);
    struct entry *entry = ledger_entry(ledger, identity->id);
    struct about *about = &entry->process->about;

    // Two threads that exit at once can both tell of its end.
    if (entry->identity.id)
        return;
    entry->identity = *identity;
    entry->statm = statm;
    statm = -1;
    entry->since = now;
    entry->omitted |= now >= ledger->last_look;
    about->pid = (int)identity->pid;
    about->ns_pid = (int)identity->ns_pid;
    about->start_time = identity->start_ns / (SECOND / sysconf(_SC_CLK_TCK));
    refresh(entry, now);
    set_comm(entry, identity->comm);
}

static void book_drops(struct entry *entry, const __u64 dropped[DROP_LIMIT])
{
    for (enum loss loss = 0; loss < DROP_LIMIT; loss++) {
        amount_add(&entry->process->lost[loss],
                   amount_exact((double)(dropped[loss] - entry->dropped[loss])));
        entry->dropped[loss] = dropped[loss];
    }
}

static bool is_after_last_look(Ledger *ledger, int64_t time)
{
    LOCK(&ledger->mutex);
    return time >= ledger->last_look;
}

void ledger_close(Ledger *ledger, uint32_t process, const struct process_event *last)
{
    int64_t until = last ? (int64_t)last->time_ns : clock_now();
    // Its last frees came after the counting had stopped, so it stays as it was then.
    bool is_late = is_after_last_look(ledger, until);
    bool is_replaced = last && last->type == EVENT_REPLACED && !is_late;

    heaps_close(ledger->heaps, process, last, is_replaced);
    LOCK(&ledger->mutex);
    struct entry *entry = ledger_entry(ledger, process);
    struct about *about = &entry->process->about;

    entry->until = until;
    if (!is_late) {
        about->ended = true;
        about->rss = -1;
        about->rss_growth = NAN;
    }
    close_fd(&entry->statm);
    if (last) {
        entry->replaced = is_replaced;
        book_drops(entry, last->dropped);
        set_comm(entry, last->identity.comm);
    }
}

static void read_drops(const Ledger *ledger, struct entry *entry)
{
    struct process_state state;

    if (!entry->process->about.ended &&
        kernel_read_process(ledger->kernel, &entry->identity, &state))
        book_drops(entry, state.dropped);
}

void ledger_take_last_look(Ledger *ledger)
{
    LOCK(&ledger->mutex);
    ledger->last_look = clock_now();
    table_each(struct entry, entry, ledger->entries) {
        refresh(entry, clock_now());
        close_fd(&entry->statm);
        if (entry->identity.id)
            read_drops(ledger, entry);
    }
}

void ledger_omit(Ledger *ledger, uint32_t process)
{
    LOCK(&ledger->mutex);
    ledger_entry(ledger, process)->omitted = true;
}

void ledger_add_allocators(Ledger *ledger, uint32_t process, uint32_t layers, const char *runtime)
{
    LOCK(&ledger->mutex);
    struct about *about = &ledger_entry(ledger, process)->process->about;
    about->layers |= layers;
    about->runtime = about->runtime ? about->runtime : runtime;
}

void ledger_set_sampling(Ledger *ledger, uint32_t process, double interval)
{
    g_mutex_lock(&ledger->mutex);
    struct entry *entry = ledger_entry(ledger, process);
    struct process_identity identity = entry->identity;
    bool is_live = identity.id && !entry->process->about.ended;
    entry->process->about.has_sampler = true;
    entry->interval = interval;
    entry->coarsest_interval = MAX(entry->coarsest_interval, interval);
    g_mutex_unlock(&ledger->mutex);

    if (is_live)
        heaps_follow(ledger->heaps, &identity, FOLLOW_SAMPLES);
    heaps_note_sampling(ledger->heaps, process, interval);
}

void ledger_set_place(Ledger *ledger, uint32_t process, const char *comm, const char *container,
                      struct cgroup_memory memory)
{
    LOCK(&ledger->mutex);
    struct about *about = &ledger_entry(ledger, process)->process->about;
    about->comm = comm;
    about->container = container;
    process_hold_names(ledger_entry(ledger, process)->process);
    about_set_limit(about, memory.limit, memory.room);
}

void ledger_inherit_place(Ledger *ledger, uint32_t process, uint32_t parent)
{
    LOCK(&ledger->mutex);
    struct about *about = &ledger_entry(ledger, process)->process->about;
    about->container = ledger_entry(ledger, parent)->process->about.container;
    process_hold_names(ledger_entry(ledger, process)->process);
    about->memory_limit = ledger_entry(ledger, parent)->process->about.memory_limit;
}

static GArray *notices_of(Ledger *ledger, uint32_t process)
{
    return process ? ledger_entry(ledger, process)->process->notices : ledger->notices;
}

void ledger_notice(Ledger *ledger, uint32_t process, const char *code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    LOCK(&ledger->mutex);
    notices_add(notices_of(ledger, process), code, message);
}

void ledger_retract(Ledger *ledger, uint32_t process, const char *code)
{
    LOCK(&ledger->mutex);
    notices_remove(notices_of(ledger, process), code);
}

static struct process *copy_description(const struct process *process)
{
    struct process *copy = process_new(&process->about);
    notices_add_all(copy->notices, process->notices);
    return copy;
}

static void thin_touches(struct entry *entry)
{
    struct process *process = entry->process;
    double interval = ldexp(getpagesize(), entry->touch_shift);

    if (!entry->touch_shift)
        return;
    table_each(struct row, row, process->stacks)
        if (row->layer == LAYER_TOUCH)
            tally_thin(&row->tally, interval);
    if (process_counts_touches(process))
        tally_thin(&process->total, interval);
    entry->touch_shift = 0;
}

// A rare call that was seen only before the first pause is no exact figure.
static void allow_for_pauses(const Ledger *ledger, const struct entry *entry)
{
    struct process *process = entry->process;
    GHashTable *tables[] = {process->sizes, process->stacks};
    uint32_t probed = process->about.has_sampler ? LAYER_BIT(LAYER_MMAP) | LAYER_BIT(LAYER_RUBY)
                                                 : ~LAYER_BIT(LAYER_TOUCH);

    if (!entry->estimator || !process->total.calls.estimated)
        return;
    double worth = estimator_take_call_worth(entry->estimator);
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        table_each(struct row, row, tables[i])
            if (probed & LAYER_BIT(row->layer))
                tally_allow_for_pauses(&row->tally, worth, 0);
    tally_allow_for_pauses(&process->total, worth, (double)ledger->measures.min_size);
    process->oversize_calls.estimated |= process->oversize_calls.value > 0;
}

// Gives the entry's results, and starts it afresh.
static struct process *take_results(Ledger *ledger, struct entry *entry, int64_t now,
                                    bool has_drops)
{
    struct process *process = entry->process;

    refresh(entry, now);
    if (has_drops)
        read_drops(ledger, entry);
    process->seconds = (double)MAX(MIN(entry->until, now) - entry->since, 0) / SECOND;
    entry->since = now;
    table_each(struct row, row, process->stacks)
        if (entry->coarsest_interval && row->layer < LAYER_MMAP)
            tally_thin(&row->tally, entry->coarsest_interval);
    entry->coarsest_interval = entry->interval;
    allow_for_pauses(ledger, entry);
    thin_touches(entry);
    entry->process = copy_description(process);
    entry->is_listed = true;
    if (process->about.ended && entry->unspoken_ns > NOTABLE_UNSPOKEN_NS)
        notices_add(
            process->notices, "unsampled",
            "it went over budget and ended before a window saw it run, so its later calls are "
            "not counted; --exact counts them");
    return process;
}

static Profile *start_profile(const Ledger *ledger)
{
    Profile *profile = profile_new(ledger->measures);
    profile->timestamp_us = g_get_real_time();
    notices_add_all(profile->notices, ledger->notices);
    return profile;
}

static Profile *take_all(Ledger *ledger)
{
    LOCK(&ledger->mutex);
    Profile *profile = start_profile(ledger);
    int64_t now = clock_now();
    bool has_drops = false;

    for (enum loss loss = 0; loss < LOSS_COUNT; loss++) {
        uint64_t count = kernel_losses(ledger->kernel, loss);
        if (loss < DROP_LIMIT)
            has_drops |= count != ledger->host_losses[loss];
        else
            profile->lost[loss] = amount_exact((double)(count - ledger->host_losses[loss]));
        ledger->host_losses[loss] = count;
    }
    table_each(struct entry, entry, ledger->entries) {
        if (!entry->identity.id)
            continue;
        // An ended process stays for one more period, since its last counts can follow word of its
        // end.
        bool has_calls =
            entry->process->total.calls.value > 0 || g_hash_table_size(entry->process->stacks);
        bool is_news = !entry->end_reported && (!entry->replaced || entry->is_listed);
        if (!entry->omitted && (has_calls || is_news))
            g_ptr_array_add(profile->processes, take_results(ledger, entry, now, has_drops));
        if (entry->end_reported)
            g_hash_table_iter_remove(&entry_at);
        else
            entry->end_reported = entry->process->about.ended;
    }
    profile->seconds = (double)(now - ledger->since) / SECOND;
    ledger->since = now;
    ledger->stack_rows = 0;
    return profile;
}

static void name_stacks(Namer *namer, struct process *process)
{
    table_each(struct row, row, process->stacks) {
        row->backtrace = namer_backtrace(namer, process->about.id, row->key);
        enum loss loss = row->backtrace ? row->backtrace->cut : LOSS_STACK_TABLE_FULL;
        if (loss)
            amount_add(&process->lost[loss], row->tally.calls);
        if (!row->backtrace)
            g_hash_table_iter_remove(&row_at);
    }
}

Profile *ledger_snapshot(Ledger *ledger, double budget_pct)
{
    Profile *profile = take_all(ledger);
    profile->budget_pct = budget_pct;
    pointers_each(struct process, process, profile->processes)
        name_stacks(ledger->namer, process);
    heaps_fill(ledger->heaps, profile);
    namer_add_notices(ledger->namer, profile->notices);
    return profile;
}

Profile *ledger_peek(Ledger *ledger)
{
    LOCK(&ledger->mutex);
    Profile *profile = start_profile(ledger);
    table_each(struct entry, entry, ledger->entries)
        if (entry->identity.id && !entry->omitted && !entry->replaced)
            g_ptr_array_add(profile->processes, copy_description(entry->process));
    return profile;
}

void ledger_begin(Ledger *ledger)
{
    LOCK(&ledger->mutex);
    ledger->since = clock_now();
    table_each(struct entry, entry, ledger->entries)
        entry->since = ledger->since;
}
