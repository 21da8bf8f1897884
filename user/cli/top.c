// `top`: the loop of the full screen.
#include "cli/commands.h"
#include "cli/run.h"
#include "cli/survey.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"
#include "pprof/pprof.h"
#include "view/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define LAST_LINE_BYTES 512
#define FOREGROUND_POLL (100 * MILLISECOND) // no signal need tell a running job of `fg`

// What a launched command prints would tear the screen. It goes to a file, not a pipe, since the
// command may outlive us.
struct capture {
    int fd;
    char *path;
    char *last_line;
};

static bool capture_start(struct capture *capture, struct session_options *session, GError **error)
{
    capture->fd = g_file_open_tmp("heapsnoop-output-XXXXXX", &capture->path, error);
    if (capture->fd < 0) {
        g_prefix_error(error,
                       "the command's output needs a file, so set TMPDIR to a folder with room: ");
        return false;
    }
    fcntl(capture->fd, F_SETFD, FD_CLOEXEC);
    session->streams[STDIN_FILENO] = open("/dev/null", O_RDONLY | O_CLOEXEC);
    session->streams[STDOUT_FILENO] = capture->fd;
    session->streams[STDERR_FILENO] = isatty(STDERR_FILENO) ? capture->fd : -1;
    return true;
}

static const char *capture_last_line(struct capture *capture)
{
    char tail[LAST_LINE_BYTES + 1] = "";
    struct stat status;

    if (capture->fd < 0 || fstat(capture->fd, &status) ||
        pread(capture->fd, tail, LAST_LINE_BYTES, MAX(status.st_size - LAST_LINE_BYTES, 0)) <= 0)
        return nullptr;
    const char *newline = strrchr(g_strchomp(tail), '\n');
    g_autofree char *line = text_printable(newline ? newline + 1 : tail);
    g_free(capture->last_line);
    return capture->last_line = g_strconcat("output: ", line, nullptr);
}

static void capture_end(struct capture *capture, bool is_running)
{
    char buffer[65536];
    ssize_t got;

    for (off_t at = 0; capture->fd >= 0 && !is_running &&
                       (got = pread(capture->fd, buffer, sizeof(buffer), at)) > 0;
         at += got)
        fwrite(buffer, 1, got, stdout);
    if (capture->fd >= 0 && is_running)
        complain("the command is still running, and its output goes on to %s", capture->path);
    else if (capture->fd >= 0)
        unlink(capture->path);
    close_fd(&capture->fd);
    g_free(capture->path);
    g_free(capture->last_line);
}

// False to quit.
static bool read_keys(struct top *top)
{
    for (int key; (key = terminal_key());)
        if (!top_press(top, key))
            return false;
    return true;
}

// The census that is on show, or on its way there.
struct objects {
    int pid;
    Survey *survey;
    char *failure;
};

static void update_objects(struct objects *objects, struct top *top, Run *run)
{
    static const struct survey_limits limits = {60 * SECOND, 30000000};

    if (objects->pid != top->objects_pid) {
        g_autoptr(GArray) pids = g_array_new(false, false, sizeof(int));
        g_array_append_val(pids, top->objects_pid);
        survey_free(objects->survey);
        g_free(objects->failure);
        *objects = (struct objects){.pid = top->objects_pid};
        top->census = nullptr;
        objects->survey = objects->pid ? survey_start(pids, limits) : nullptr;
        run->bell = objects->survey ? survey_fd(objects->survey) : -1;
    }
    if (run->bell >= 0 && survey_is_over(objects->survey)) {
        const struct finding *finding = (struct finding *)survey_end(objects->survey)->data;
        top->census = finding->census;
        if (finding->failure) {
            g_autofree char *reason = text_printable(finding->failure);
            objects->failure = g_strdup_printf("No census: %s; try `heapsnoop objects -p %d`",
                                               reason, objects->pid);
        }
        run->bell = -1;
    }
    top->census_failure = objects->failure;
}

// Returns what to tell the user.
static char *save(const struct top *top)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_local();
    g_autofree char *path = g_date_time_format(now, "heapsnoop-%Y%m%d-%H%M%S.pb.gz");
    g_autoptr(Profile) totals = top_totals(top);
    g_autoptr(GError) error = nullptr;

    return pprof_save(path, &(struct saved){.command = "top", .profile = totals}, &error)
               ? g_strconcat("Saved ", path, nullptr)
               : text_printable(error->message);
}

static enum happening interact(Run *run, struct top *top, struct capture *capture,
                               struct objects *objects)
{
    g_autofree char *message = nullptr; // until the next key

    for (;;) {
        update_objects(objects, top, run);
        g_autoptr(GArray) focus = top_focus(top);
        session_focus(run->session, focus);
        g_autoptr(GError) error = nullptr;
        if (top->wants_saving)
            message = save(top);
        else if (!session_watch_touches(run->session, top->shows_touches, &error) && !message)
            message = g_strdup(error->message);
        top->wants_saving = false;
        top->status = message ? message : capture_last_line(capture);
        bool is_shown = terminal_is_ours();
        if (is_shown)
            terminal_draw(top);
        run->longest_wait = is_shown ? 0 : FOREGROUND_POLL;

        enum happening happening = run_wait(run, is_shown ? STDIN_FILENO : -1);
        if (happening == RUN_OVER || (happening == RUN_INPUT && is_shown && !read_keys(top)))
            return happening;
        if (happening == RUN_INPUT)
            g_free(g_steal_pointer(&message));
        if (happening == RUN_TICK)
            run_snapshot_aside(run);
        if (happening == RUN_SNAPSHOT)
            top_update(top, run_collect(run));
        if (happening == RUN_SUSPEND) {
            terminal_release();
            run_suspend(run);
        }
        if (happening == RUN_RESIZED)
            terminal_resize();
    }
}

static void show(Run *run, struct capture *capture)
{
    const struct options *options = run->options;
    struct top top;
    struct objects objects = {};

    top_init(&top, options->group, options->view.sort, options->view.top);
    top_update(&top, session_peek(run->session));
    enum happening last = interact(run, &top, capture, &objects);
    terminal_release();
    top.objects_pid = 0;
    update_objects(&objects, &top, run);
    // The screen is gone, so a run that ends by itself leaves its last frame behind.
    if (last == RUN_OVER && !run->was_interrupted) {
        Profile *earlier = run_collect(run);
        top.is_paused = false;
        if (earlier)
            top_update(&top, earlier);
        top_update(&top, run_snapshot(run));
        view_text(stdout, top.rows, &options->view);
    }
    top_clear(&top);
}

static int run_full_screen(struct options *options)
{
    g_autoptr(GError) error = nullptr;
    g_auto(Run) run = {};
    struct capture capture = {.fd = -1};

    options->session.offers_touches = true;
    if ((options->session.target.command && !capture_start(&capture, &options->session, &error)) ||
        !run_start(&run, options, &error)) {
        complain("%s", error->message);
        capture_end(&capture, false);
        return EXIT_FAILED;
    }
    show(&run, &capture);
    int status = run_exit_status(&run);
    capture_end(&capture, !session_is_deserted(run.session));
    return status;
}

int command_top(int argc, char **argv)
{
    g_auto(Options) options = {};
    options_parse(&options,
                  (struct argp){.doc = "Show who allocates and grows right now: on the full screen "
                                       "at a terminal, else as plain frames."},
                  OPTIONS_FRAMES, argc, argv);
    options.view.subject = SUBJECT_PROCESSES;
    if (options.format != FORMAT_TEXT)
        return run_report(&options);
    options.interval = options.interval ? options.interval : SECOND;
    return !options.output && terminal_is_capable() ? run_full_screen(&options)
                                                    : run_report(&options);
}
