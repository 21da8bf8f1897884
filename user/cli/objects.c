#include "cli/commands.h"
#include "cli/options.h"
#include "cli/output.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/signals.h"
#include "base/text.h"
#include "base/units.h"
#include "census/take.h"
#include "proc/mappings.h"
#include "proc/process.h"

#include <poll.h>

#define EXIT_POLL (100 * MILLISECOND)

enum {
    KEY_NO_HOLDERS = FIRST_OWN_KEY,
    KEY_PAUSE,
    KEY_SHOW_VALUES,
};

static const struct argp_option own_options[] = {
    {.doc = "Method and time:", .group = 2},
    {"duration", 'd', "TIME", 0, "take a second census after this long, and show what grew", 0},
    {"no-holders", KEY_NO_HOLDERS, nullptr, 0, "count by type alone, which is faster", 0},
    {"pause", KEY_PAUSE, nullptr, 0, "stop each process while it is read, for a consistent picture",
     0},
    {"top", 'n', "N", 0, "only the first N types, holders and rows of waste", 5},
    {"show-values", KEY_SHOW_VALUES, nullptr, 0, "print the strings that have most copies", 5},
    {},
};

// argp gives a parser one input, which is the first member.
struct objects_options {
    struct options shared;
    struct census_options census;
};

static error_t parse_own(int key, char *text, struct argp_state *state)
{
    struct objects_options *options = state->input;
    const struct target *target = &options->shared.session.target;

    switch (key) {
    case 'd':
        options->shared.duration = options_duration(state, "--duration", text);
        break;
    case 'n':
        options->shared.view.top = options_positive(state, "--top", text);
        break;
    case KEY_NO_HOLDERS:
        options->census.holders = false;
        break;
    case KEY_PAUSE:
        options->census.pause = true;
        break;
    case KEY_SHOW_VALUES:
        options->census.shows_values = true;
        break;
    case ARGP_KEY_END:
        if (target->command || target_is_everything(target))
            argp_failure(state, EXIT_USAGE, 0,
                         "objects reads processes that are running; name them with -p PID, --comm, "
                         "--cgroup or --container");
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

struct progress {
    int64_t next;
    int pid;
    bool is_on_screen;
};

// The signals stay blocked, and so pending.
static bool is_interrupted(void)
{
    sigset_t stops = signals_that_end(), pending;

    sigpending(&pending);
    sigandset(&pending, &pending, &stops);
    return !sigisemptyset(&pending);
}

static bool show_progress(void *data, const char *stage, uint64_t objects)
{
    struct progress *progress = data;

    // A terminal that is stopped must not hold up a process that we have paused.
    if (clock_now() < progress->next || !poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0))
        return !is_interrupted();
    progress->is_on_screen = isatty(STDERR_FILENO);
    progress->next = clock_now() + (progress->is_on_screen ? SECOND / 4 : SECOND);
    fprintf(stderr, "%spid %d: %s", progress->is_on_screen ? "\r\033[K" : "", progress->pid, stage);
    if (objects)
        fprintf(stderr, ", %s objects", format_count((double)objects).text);
    fputs(progress->is_on_screen ? "" : "\n", stderr);
    return !is_interrupted();
}

// Another census of the same process.
static Census *take(const Census *known, const struct census_options *options, GError **error)
{
    struct progress *progress = options->progress_data;

    progress->pid = known->about.pid;
    if (is_interrupted())
        return (void)fail(error, "the census of process %d was interrupted", progress->pid),
               nullptr;
    Census *census = census_take(progress->pid, options, error);
    if (census)
        census->about.container = text_keep(census->names, known->about.container);
    if (progress->is_on_screen)
        fputs("\r\033[K", stderr);
    progress->is_on_screen = false;
    return census;
}

static bool is_still_there(const Census *census)
{
    struct proc_identity identity;
    return proc_identity_of(census->about.pid, &identity) &&
           identity.start_time == census->about.start_time;
}

// Ends early at Ctrl-C, or when all the processes have gone.
static void wait_for_growth(const GPtrArray *censuses, int64_t end)
{
    sigset_t stops = signals_that_end();

    if (clock_now() < end)
        fprintf(stderr, "Waiting %.1f s for a second census; Ctrl-C takes it now.\n",
                (double)(end - clock_now()) / SECOND);
    for (bool any_left = true; any_left && clock_now() < end;) {
        struct timespec timeout = clock_until(MIN(end, clock_now() + EXIT_POLL));
        if (sigtimedwait(&stops, nullptr, &timeout) > 0)
            break;
        any_left = false;
        pointers_each(Census, census, censuses)
            any_left = any_left || is_still_there(census);
    }
}

static void note_no_growth(Census *census, const char *reason)
{
    notices_printf(census->notices, "no_growth", "this is its only census, with no growth: %s",
                   reason);
}

static void take_again(GPtrArray *censuses, const GArray *memories,
                       const struct census_options *options)
{
    for (unsigned i = 0; i < censuses->len; i++) {
        g_autoptr(GError) error = nullptr;
        Census *first = censuses->pdata[i];
        bool is_same =
            is_still_there(first) && proc_memory_is_alive(g_array_index(memories, int, i));
        Census *second = is_same ? take(first, options, &error) : nullptr;

        if (!second) {
            first->about.ended = !is_same || !is_still_there(first);
            note_no_growth(first, error ? error->message
                                        : "the process has exited, or become another program");
            continue;
        }
        if (first->anonymous == UNMEASURED)
            note_no_growth(second, "the first one failed");
        else
            census_compare(second, first);
        censuses->pdata[i] = second;
        census_free(first);
    }
}

// One that fails among several is listed with the reason, unless it has simply gone. `memories`, if
// it is given, gains the "mem" file of each.
static GPtrArray *take_all(const GPtrArray *listed, GArray *memories,
                           const struct census_options *options, GError **error)
{
    g_autoptr(GPtrArray) censuses = g_ptr_array_new_with_free_func((GDestroyNotify)census_free);
    g_autoptr(GError) first_error = nullptr;
    bool any_read = false;

    pointers_each(Census, known, listed) {
        // By a process's turn, its pid may be another's.
        if (!is_still_there(known))
            continue;
        g_autoptr(GError) failure = nullptr;
        Census *census = take(known, options, &failure);

        any_read |= census != nullptr;
        if (!census && is_still_there(known)) {
            census = census_new(&known->about);
            notices_add(census->notices, "census_failed", failure->message);
        }
        if (census)
            g_ptr_array_add(censuses, census);
        if (census && memories)
            g_array_append_val(memories, (int){proc_open(known->about.pid, "mem")});
        if (!first_error)
            first_error = g_steal_pointer(&failure);
    }
    if (any_read)
        return g_steal_pointer(&censuses);
    if (first_error)
        g_propagate_error(error, g_steal_pointer(&first_error));
    else
        (void)fail(error, "no process matches the target; `heapsnoop top` lists them");
    return nullptr;
}

// Censuses that say only which processes they are.
static GPtrArray *list_target(const struct target *target, GError **error)
{
    struct cgroups *cgroups = cgroups_open("");
    struct containers *containers = containers_open("");
    Selector *selector = selector_new(target, cgroups, containers, error);
    g_autoptr(GArray) pids = selector ? selector_list_families(selector) : nullptr;
    GPtrArray *listed =
        pids ? g_ptr_array_new_with_free_func((GDestroyNotify)census_free) : nullptr;

    for (unsigned i = 0; pids && i < pids->len; i++) {
        Census *census = census_describe(g_array_index(pids, int, i), nullptr);
        if (!census)
            continue;
        g_autofree char *cgroup = cgroup_of(cgroups, census->about.pid);
        census->about.container = text_keep(census->names, container_of(containers, cgroup).name);
        g_ptr_array_add(listed, census);
    }
    selector_free(selector);
    containers_free(containers);
    cgroups_free(cgroups);
    return listed;
}

static int largest_first(gconstpointer left, gconstpointer right)
{
    return COMPARE((*(Census *const *)right)->anonymous, (*(Census *const *)left)->anonymous);
}

static bool report(const struct objects_options *options, GError **error)
{
    const struct options *shared = &options->shared;
    g_auto(Output) output = {};
    g_autoptr(GPtrArray) listed = nullptr;
    g_autoptr(GPtrArray) censuses = nullptr;
    g_autoptr(GArray) memories = g_array_new(false, false, sizeof(int));
    sigset_t stops = signals_that_end();
    int64_t start = clock_now();
    uint32_t namespace;

    if (!proc_own_namespace(&namespace, error) || !output_open(&output, shared->output, error) ||
        !(listed = list_target(&shared->session.target, error)))
        return false;
    g_array_set_clear_func(memories, (GDestroyNotify)close_fd);
    sigprocmask(SIG_BLOCK, &stops, nullptr);
    if (!(censuses =
              take_all(listed, shared->duration ? memories : nullptr, &options->census, error)))
        return false;
    if (shared->duration) {
        if (!is_interrupted())
            wait_for_growth(censuses, start + shared->duration);
        ((struct progress *)options->census.progress_data)->next = clock_now() + SECOND;
        take_again(censuses, memories, &options->census);
    }
    g_ptr_array_sort(censuses, largest_first);

    Profile period = {.seconds = (double)(clock_now() - start) / SECOND,
                      .timestamp_us = g_get_real_time()};
    if (!output_result(&output, shared, &(struct result){&period, .censuses = censuses}, error))
        return false;
    pointers_each(Census, census, censuses)
        if (census->tables[TABLE_HEAPS] || census->tables[TABLE_TYPES])
            return true;
    return fail(error, "no heap was found that could be read; the report says why");
}

int command_objects(int argc, char **argv)
{
    struct progress progress = {.next = clock_now() + SECOND};
    struct objects_options options = {
        .census = {.holders = true, .progress = show_progress, .progress_data = &progress}};
    g_autoptr(GError) error = nullptr;

    options_parse(&options.shared,
                  (struct argp){own_options, parse_own,
                                .doc = "Show what the heap of a running process holds, by type and "
                                       "by holder. It needs a target, and places no probe."},
                  WITH_TARGET | WITH_OUTPUT, argc, argv);
    bool is_done = report(&options, &error);
    if (error)
        complain("%s", error->message);
    options_clear(&options.shared);
    return is_done ? EXIT_DONE : EXIT_FAILED;
}
