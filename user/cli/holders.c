#include "cli/holders.h"

#include "base/clock.h"
#include "base/scope.h"
#include "profile/arrange.h"
#include "profile/holders.h"

#define MOST_PROCESSES 8

// A census takes up to 32 bytes of our memory for each object.
static const struct survey_limits limits = {10 * SECOND, 10000000};

Survey *holders_begin(const Run *run)
{
    const struct target *target = &run->options->session.target;

    // A launched program is followed from its start, and a whole host is too much to read.
    if (target->command || target_is_everything(target))
        return nullptr;
    g_autoptr(Profile) known = session_peek(run->session);
    g_autoptr(Profile) by_size = profile_arranged(known, GROUP_PROCESS, SORT_RSS);
    g_autoptr(GArray) pids = g_array_new(false, false, sizeof(int));

    pointers_each(struct process, process, by_size->processes)
        if (pids->len < MOST_PROCESSES && process->about.runtime &&
            g_str_has_prefix(process->about.runtime, "py"))
            g_array_append_val(pids, process->about.pid);
    return pids->len ? survey_start(pids, limits) : nullptr;
}

static struct process *find_running(const Profile *profile, int pid)
{
    pointers_each(struct process, process, profile->processes)
        if (process->about.pid == pid && !process->about.ended)
            return process;
    return nullptr;
}

static void explain(struct process *process, const char *failure)
{
    notices_printf(
        process->notices, "no_holders",
        "the containers that grow are not named: %s; try `heapsnoop objects -p %d -d 30s`", failure,
        process->about.pid);
}

static bool is_whole(const Census *census)
{
    array_each(struct notice, notice, census->notices)
        if (g_str_equal(notice->code, "census_cut"))
            return false;
    return census->tables[TABLE_HOLDERS];
}

static void compare(struct process *process, const Census *before, const struct finding *after)
{
    if (!after->census) {
        explain(process, after->failure);
    } else if (!is_whole(before) || !is_whole(after->census)) {
        explain(process, "its objects could not be read");
    } else if (before->about.start_time == after->census->about.start_time) {
        census_compare(after->census, before);
        holders_merge(&process->holders, after->census);
    }
}

void holders_finish(Run *run, Survey *first, Profile *profile)
{
    g_autoptr(GArray) pids = g_array_new(false, false, sizeof(int));
    g_autoptr(GPtrArray) earlier = g_ptr_array_new();

    array_each(struct finding, finding, survey_end(first)) {
        struct process *process = find_running(profile, finding->pid);
        if (process && finding->census) {
            g_array_append_val(pids, finding->pid);
            g_ptr_array_add(earlier, finding->census);
        } else if (process) {
            explain(process, finding->failure);
        }
    }
    g_autoptr(Survey) second = survey_start(pids, limits);
    run_linger(run, survey_fd(second), "Finding the containers that grew; Ctrl-C skips that.");
    const GArray *findings = survey_end(second);
    for (unsigned i = 0; i < findings->len; i++) {
        const struct finding *finding = &g_array_index(findings, struct finding, i);
        compare(find_running(profile, finding->pid), earlier->pdata[i], finding);
    }
}
