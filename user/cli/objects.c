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

#define EXIT_POLL (100 * MILLISECOND)

enum {
    KEY_NO_HOLDERS = FIRST_OWN_KEY,
    KEY_PAUSE,
    KEY_SHOW_VALUES,
};

static const struct argp_option own_options[] = {
    {.doc = "Method and time:", .group = 2},
    {"duration", 'd', "TIME", 0, "take a second census after this long, and show what grew", 0},
    {"no-holders", KEY_NO_HOLDERS, NULL, 0, "count by type alone, which is faster", 0},
    {"pause", KEY_PAUSE, NULL, 0, "stop each process while it is read, for a consistent picture",
     0},
    {"top", 'n', "N", 0, "only the first N types, holders and rows of waste", 5},
    {"show-values", KEY_SHOW_VALUES, NULL, 0, "print the strings that have most copies", 5},
    {0},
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

static bool show_progress(void *data, const char *stage, uint64_t objects)
{
    struct progress *progress = data;

    if (clock_now() < progress->next)
        return true;
    progress->is_on_screen = isatty(STDERR_FILENO);
    progress->next = clock_now() + (progress->is_on_screen ? SECOND / 4 : SECOND);
    fprintf(stderr, "%spid %d: %s", progress->is_on_screen ? "\r\033[K" : "", progress->pid, stage);
    if (objects)
        fprintf(stderr, ", %s objects", format_count((double)objects).text);
    fputs(progress->is_on_screen ? "" : "\n", stderr);
    return true;
}

static Census *take(int pid, const struct census_options *options, GError **error)
{
    struct progress *progress = options->progress_data;

    progress->pid = pid;
    Census *census = census_take(pid, options, error);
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
static void wait_for_growth(const GPtrArray *censuses, int64_t duration, int64_t start)
{
    sigset_t stops = signals_that_end(), old;

    sigprocmask(SIG_BLOCK, &stops, &old);
    fprintf(stderr, "Waiting %g s for a second census; Ctrl-C takes it now.\n",
            (double)duration / SECOND);
    for (bool any_left = true; any_left && clock_now() - start < duration;) {
        struct timespec timeout =
            clock_until(clock_now() + MIN(duration - (clock_now() - start), EXIT_POLL));
        if (sigtimedwait(&stops, NULL, &timeout) > 0)
            break;
        any_left = false;
        pointers_each(Census, census, censuses)
            any_left = any_left || is_still_there(census);
    }
    sigprocmask(SIG_SETMASK, &old, NULL);
}

static void take_again(GPtrArray *censuses, const struct census_options *options)
{
    for (unsigned i = 0; i < censuses->len; i++) {
        g_autoptr(GError) error = NULL;
        Census *first = censuses->pdata[i];
        Census *second = is_still_there(first) ? take(first->about.pid, options, &error) : NULL;

        if (second && first->anonymous != UNMEASURED)
            census_compare(second, first);
        if (second) {
            second->about.container = text_keep(second->names, first->about.container);
            censuses->pdata[i] = second;
            census_free(first);
            continue;
        }
        first->about.ended = !is_still_there(first);
        notices_printf(first->notices, "no_growth", "this is the first census, with no growth: %s",
                       error ? error->message : "the process has exited");
    }
}

// One that fails among several is listed with the reason, unless it has simply gone.
static GPtrArray *take_all(const GArray *pids, const struct census_options *options, GError **error)
{
    g_autoptr(GPtrArray) censuses = g_ptr_array_new_with_free_func((GDestroyNotify)census_free);
    g_autoptr(GError) first_error = NULL;
    g_autoptr(GPtrArray) listed = g_ptr_array_new_with_free_func((GDestroyNotify)census_free);
    bool any_read = false;

    // By a process's turn, its pid may be another's.
    array_each(int, pid, pids) {
        Census *census = census_describe(*pid, NULL);
        if (census)
            g_ptr_array_add(listed, census);
    }
    pointers_each(Census, known, listed) {
        if (!is_still_there(known))
            continue;
        g_autoptr(GError) failure = NULL;
        Census *census = take(known->about.pid, options, &failure);

        any_read |= census != NULL;
        if (!census && (census = census_describe(known->about.pid, NULL)))
            notices_add(census->notices, "census_failed", failure->message);
        if (census)
            g_ptr_array_add(censuses, census);
        if (!first_error)
            first_error = g_steal_pointer(&failure);
    }
    if (any_read)
        return g_steal_pointer(&censuses);
    if (first_error)
        g_propagate_error(error, g_steal_pointer(&first_error));
    else
        (void)fail(error, "no process matches the target; `heapsnoop top` lists them");
    return NULL;
}

static GPtrArray *take_target(const struct objects_options *options, GError **error)
{
    struct cgroups *cgroups = cgroups_open("");
    struct containers *containers = containers_open("");
    Selector *selector = selector_new(&options->shared.session.target, cgroups, containers, error);
    g_autoptr(GArray) pids = selector ? selector_list_families(selector) : NULL;
    GPtrArray *censuses = pids ? take_all(pids, &options->census, error) : NULL;

    for (unsigned i = 0; censuses && i < censuses->len; i++) {
        Census *census = censuses->pdata[i];
        g_autofree char *cgroup = cgroup_of(cgroups, census->about.pid);
        census->about.container = text_keep(census->names, container_of(containers, cgroup).name);
    }
    selector_free(selector);
    containers_free(containers);
    cgroups_free(cgroups);
    return censuses;
}

static int largest_first(gconstpointer left, gconstpointer right)
{
    return COMPARE((*(Census *const *)right)->anonymous, (*(Census *const *)left)->anonymous);
}

static bool report(const struct objects_options *options, GError **error)
{
    const struct options *shared = &options->shared;
    g_auto(Output) output = {0};
    g_autoptr(GPtrArray) censuses = NULL;
    int64_t start = clock_now();
    uint32_t namespace;

    if (!proc_own_namespace(&namespace, error) || !output_open(&output, shared->output, error) ||
        !(censuses = take_target(options, error)))
        return false;
    if (shared->duration) {
        wait_for_growth(censuses, shared->duration, start);
        ((struct progress *)options->census.progress_data)->next = clock_now() + SECOND;
        take_again(censuses, &options->census);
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
    g_autoptr(GError) error = NULL;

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
