// Writes the result of each period of a run, or their sum so far.
#include "cli/run.h"

#include "base/scope.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "profile/history.h"
#include "profile/merge.h"

// These cannot be added to, so with --interval they show the whole run so far.
static bool shows_sum(const struct options *options)
{
    return options->interval && options->format > FORMAT_CSV;
}

static bool write_report(const Profile *profile, struct options *options, Output *output,
                         GError **error)
{
    bool is_written = output_result(output, options, &(struct result){.profile = profile}, error);

    options->view.is_first = false;
    return is_written;
}

static bool check_format(const struct options *options, GError **error)
{
    if (options->format == FORMAT_FOLDED && options->view.subject != SUBJECT_STACKS)
        return fail(error, "folded stacks come from `heapsnoop stacks` or `heapsnoop leaks`");
    if (options->view.weight > WEIGHT_BYTES && !options->session.measures.live &&
        options->has_weight)
        return fail(error, "--weight %s needs blocks to be followed; use `heapsnoop leaks`",
                    weight_names[options->view.weight]);
    return true;
}

static int report(struct options *options, const struct report_steps *steps, GError **error)
{
    g_auto(Output) output = {};
    g_auto(Run) run = {};
    g_autoptr(Profile) sum = nullptr;
    g_autoptr(Merger) merger = nullptr;
    bool has_frames = options->view.subject == SUBJECT_PROCESSES &&
                      (options->format == FORMAT_TEXT || options->format == FORMAT_PPROF);
    g_autoptr(History) history = has_frames ? history_new() : nullptr;

    if (!check_format(options, error))
        return EXIT_USAGE;
    // It follows from `--sort live`, and without a sampler every stack would weigh nothing.
    if (options->view.weight > WEIGHT_BYTES && !options->session.measures.live)
        options->view.weight = WEIGHT_BYTES;
    if (options->format != FORMAT_TEXT && output_is_standard(options->output))
        options->session.streams[STDOUT_FILENO] = STDERR_FILENO;
    if (!(options->interval && !shows_sum(options) ? output_open_log : output_open)(
            &output, options->output, error) ||
        !run_start(&run, options, error))
        return EXIT_FAILED;
    if (steps)
        steps->begin(&run, steps->context);
    for (enum happening happening = RUN_INPUT; happening != RUN_OVER;) {
        happening = run_wait(&run, -1);
        if (happening == RUN_SUSPEND)
            run_suspend(&run);
        if (happening != RUN_TICK && happening != RUN_OVER)
            continue;
        g_autoptr(Profile) period = run_snapshot(&run);
        if (history)
            history_add(history, period, 0);
        if (steps)
            steps->complete(period, happening == RUN_OVER, steps->context);
        if (shows_sum(options) && !sum)
            merger = merger_new(sum = profile_new(period->measures), true);
        if (sum)
            merger_add(merger, period);
        if (sum && happening != RUN_OVER && !output_can_replace(&output))
            continue;
        // What a sum lacks is told once, at the end.
        options->view.is_first = sum ? happening == RUN_OVER : options->view.is_first;
        if (!write_report(sum ? sum : period, options, &output, error))
            return EXIT_FAILED;
    }

    const struct target *target = &options->session.target;
    int status = run_exit_status(&run);
    if (status)
        return status;
    if (run.has_measured || options->view.subject == SUBJECT_PROCESSES ||
        !(target->pids || target->command))
        return steps ? steps->conclude(steps->context, error) : EXIT_DONE;
    (void)fail(error, "no allocator found that could be probed; the report says why, and "
                      "`heapsnoop top` still shows RSS");
    return EXIT_FAILED;
}

int run_report_with(struct options *options, const struct report_steps *steps)
{
    g_autoptr(GError) error = nullptr;
    int status = report(options, steps, &error);
    if (error)
        complain("%s", error->message);
    return status;
}

int run_report(struct options *options)
{
    return run_report_with(options, nullptr);
}
