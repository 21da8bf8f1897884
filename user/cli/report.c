#include "cli/run.h"

#include "base/scope.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "profile/history.h"

static void (*const writers[])(FILE *out, const Profile *profile, const struct view *view) = {
    [FORMAT_TEXT] = view_text,
    [FORMAT_JSON] = view_json,
    [FORMAT_CSV] = view_csv,
};

static bool write_report(const Profile *period, struct options *options, Output *output,
                         GError **error)
{
    g_autoptr(Profile) arranged = profile_arranged(period, options->group, options->view.sort);
    writers[options->format](output_stream(output), arranged, &options->view);
    options->view.is_first = false;
    if (output_flush(output, error))
        return true;
    // The run cannot be had again, so its result is not dropped with the file.
    if (output->path)
        writers[options->format](stdout, arranged, &options->view);
    return false;
}

static int report(struct options *options, const struct report_steps *steps, GError **error)
{
    g_auto(Output) output = {0};
    g_auto(Run) run = {0};
    bool has_frames = options->view.subject == SUBJECT_PROCESSES && options->format == FORMAT_TEXT;
    g_autoptr(History) history = has_frames ? history_new() : NULL;

    if (options->format != FORMAT_TEXT && !options->output)
        options->session.streams[STDOUT_FILENO] = STDERR_FILENO;
    if (!output_open(&output, options->output, error) || !run_start(&run, options, error))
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
        if (!write_report(period, options, &output, error))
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
    g_autoptr(GError) error = NULL;
    int status = report(options, steps, &error);
    if (error)
        complain("%s", error->message);
    return status;
}

int run_report(struct options *options)
{
    return run_report_with(options, NULL);
}
