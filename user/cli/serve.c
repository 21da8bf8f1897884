// One thread collects and serves. The budget is kept on another, so no client can delay it.
#include "cli/commands.h"
#include "cli/http.h"
#include "cli/run.h"

#include "base/clock.h"
#include "base/scope.h"
#include "pprof/pprof.h"
#include "profile/outlook.h"
#include "view/html.h"
#include "view/metrics.h"

#include <event2/http.h>

#define DEFAULT_ADDRESS "127.0.0.1:9479"
#define DEFAULT_INTERVAL (5 * SECOND)
// A request gets fresh figures, unless the last were taken this recently.
#define LEAST_REST (50 * MILLISECOND)
#define REST_AFTER_WORK 4 // times as long as they took to collect and to draw

enum {
    KEY_LISTEN = FIRST_OWN_KEY,
    KEY_NO_STACKS,
    KEY_LIVE,
    KEY_FOR_REPORT,
};

enum document {
    DOCUMENT_PAGE,
    DOCUMENT_METRICS,
    DOCUMENT_ALLOCS,
    DOCUMENT_HEAP,
    DOCUMENT_SAVED,
    DOCUMENT_COUNT,
};

struct serve_options {
    struct options common; // first, since argp gives our parser a pointer to it
    struct address address;
    bool has_no_stacks;
};

struct server {
    Run run;
    struct event_base *events;
    Totals *totals;
    GBytes *drawn[DOCUMENT_COUNT]; // from the totals as they stand, or null
    int64_t fresh_until;
};

static const struct route {
    const char *path, *type, *file_name;
} routes[DOCUMENT_COUNT] = {
    [DOCUMENT_PAGE] = {"/", "text/html; charset=utf-8", nullptr},
    [DOCUMENT_METRICS] = {"/metrics", METRICS_TYPE, nullptr},
    [DOCUMENT_ALLOCS] = {"/debug/pprof/allocs", "application/octet-stream", "allocs.pb.gz"},
    [DOCUMENT_HEAP] = {"/debug/pprof/heap", "application/octet-stream", "heap.pb.gz"},
    [DOCUMENT_SAVED] = {"/profile.pb.gz", "application/octet-stream", "profile.pb.gz"},
};

static const struct argp_option own_options[] = {
    {.doc = "Filters:", .group = 3},
    {.doc = "Output:", .group = 5},
    {"listen", KEY_LISTEN, "ADDR:PORT", 0, "serve here (default " DEFAULT_ADDRESS ")", 5},
    {"no-stacks", KEY_NO_STACKS, nullptr, 0, "walk no stacks: metrics alone, at less cost", 2},
    {"live", KEY_LIVE, nullptr, 0, "follow blocks with probes where there is no sampler", 2},
    {"format", KEY_FOR_REPORT, "VALUE", OPTION_HIDDEN, nullptr, 5},
    {"sort", KEY_FOR_REPORT, "VALUE", OPTION_HIDDEN, nullptr, 5},
    {"group", KEY_FOR_REPORT, "VALUE", OPTION_HIDDEN, nullptr, 5},
    {"weight", KEY_FOR_REPORT, "VALUE", OPTION_HIDDEN, nullptr, 5},
    {"output", 'o', "VALUE", OPTION_HIDDEN, nullptr, 5},
    {"top", 'n', "VALUE", OPTION_HIDDEN, nullptr, 5},
    {},
};

static void finish_options(struct argp_state *state, struct serve_options *own)
{
    struct options *options = &own->common;
    struct session_options *session = &options->session;

    if (own->has_no_stacks && (session->measures.filtered || session->measures.live))
        argp_failure(state, EXIT_USAGE, 0,
                     "--include, --exclude and --live need stacks; leave out --no-stacks");
    session->measures.stacks = !own->has_no_stacks;
    session->measures.live |= session->measures.stacks &&
                              (session->injection == INJECT_ALWAYS ||
                               (session->target.command && session->injection != INJECT_NEVER));
    session->yields = true;
}

static error_t parse_own(int key, char *text, struct argp_state *state)
{
    struct serve_options *own = state->input;
    g_autoptr(GError) error = nullptr;

    switch (key) {
    case ARGP_KEY_INIT:
    case KEY_LISTEN:
        if (!http_parse_address(key == KEY_LISTEN ? text : DEFAULT_ADDRESS, &own->address, &error))
            argp_failure(state, EXIT_USAGE, 0, "--listen: %s", error->message);
        break;
    case KEY_NO_STACKS:
        own->has_no_stacks = true;
        break;
    case KEY_LIVE:
        own->common.session.measures.live = true;
        break;
    case KEY_FOR_REPORT:
    case 'o':
    case 'n':
        argp_failure(state, EXIT_USAGE, 0,
                     "--format, -o, --top, --sort, --weight and --group are not for serve; save "
                     "/profile.pb.gz and give them to `heapsnoop report`");
        break;
    case ARGP_KEY_END:
        finish_options(state, own);
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static void forget_drawn(struct server *server)
{
    for (enum document document = 0; document < DOCUMENT_COUNT; document++)
        g_clear_pointer(&server->drawn[document], g_bytes_unref);
}

static void collect(struct server *server)
{
    int64_t start = clock_now();
    if (start < server->fresh_until)
        return;

    g_autoptr(Profile) period = run_snapshot(&server->run);
    if (!period->measures.live)
        notices_add(period->notices, "no_live",
                    "blocks are not followed, so there is no live heap; serve needs --inject or "
                    "--live for that");
    totals_add(server->totals, period);
    forget_drawn(server);
    server->fresh_until = clock_now() + MAX((clock_now() - start) * REST_AFTER_WORK, LEAST_REST);
}

static GBytes *draw(struct server *server, enum document document, GError **error)
{
    const Profile *profile = server->totals->profile;
    char *text;
    size_t size;

    if (document != DOCUMENT_METRICS)
        pointers_each(struct process, sum, profile->processes)
            process_judge(sum);
    if (routes[document].file_name) {
        bool is_live = document != DOCUMENT_ALLOCS && profile->measures.live;
        return pprof_bytes(&(struct saved){.command = is_live                    ? "leaks"
                                                      : profile->measures.stacks ? "stacks"
                                                                                 : "hist",
                                           .profile = profile,
                                           .prefers_live = is_live,
                                           .is_plain = document != DOCUMENT_SAVED},
                           error);
    }
    FILE *out = open_memstream(&text, &size);
    if (document == DOCUMENT_METRICS)
        view_metrics(out, server->totals);
    else
        view_page(out,
                  &(struct page){.profile = profile,
                                 .weight = profile->measures.live ? WEIGHT_LIVE : WEIGHT_BYTES});
    fclose(out);
    return g_bytes_new_with_free_func(text, size, free, text);
}

static struct http_reply reply_with(struct server *server, enum document document)
{
    g_autoptr(GError) error = nullptr;

    collect(server);
    if (!server->drawn[document]) {
        int64_t start = clock_now();
        server->drawn[document] = draw(server, document, &error);
        server->fresh_until += (clock_now() - start) * REST_AFTER_WORK;
    }
    if (error)
        return http_text(HTTP_INTERNAL, error->message);
    return (struct http_reply){HTTP_OK, routes[document].type, routes[document].file_name,
                               g_bytes_ref(server->drawn[document])};
}

static struct http_reply handle(const char *path, const char *query, void *server)
{
    if (g_str_equal(path, "/healthz"))
        return http_text(HTTP_OK, "ok");
    // To ignore it would pass off all that has ever been allocated as that of a few seconds.
    if (g_regex_match_simple("(^|&)seconds=", query, 0, 0))
        return http_text(
            HTTP_BADREQUEST,
            "Profiles count from the start, so `seconds` is not served. Scrape with "
            "delta: false, or compare two of /profile.pb.gz with `heapsnoop report --base`.");
    for (enum document document = 0; document < DOCUMENT_COUNT; document++)
        if (g_str_equal(path, routes[document].path))
            return reply_with(server, document);
    return http_text(HTTP_NOTFOUND, "Not found. There are /, /metrics, /debug/pprof/allocs, "
                                    "/debug/pprof/heap, /profile.pb.gz and /healthz.");
}

static void on_tick(int, short, void *server)
{
    collect(server);
}

// Something has happened, so run_wait() does not wait.
static void on_happening(int, short, void *context)
{
    struct server *server = context;
    enum happening happening = run_wait(&server->run, -1);

    if (happening == RUN_SUSPEND)
        run_suspend(&server->run);
    if (happening == RUN_OVER)
        event_base_loopbreak(server->events);
}

static void serve_until_over(struct server *server, int64_t interval)
{
    const Run *run = &server->run;
    const struct {
        int fd;
        int64_t timeout; // or 0
        event_callback_fn callback;
    } sources[] = {{run->signals, 0, on_happening},
                   {session_finished_fd(run->session), 0, on_happening},
                   {-1, run->options->duration, on_happening},
                   {-1, interval, on_tick}};
    g_autoptr(GPtrArray) events = g_ptr_array_new_with_free_func((GDestroyNotify)event_free);

    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++) {
        int64_t timeout = sources[i].timeout;
        struct event *event =
            event_new(server->events, sources[i].fd, EV_PERSIST | (sources[i].fd < 0 ? 0 : EV_READ),
                      sources[i].callback, server);
        event_add(event, timeout
                             ? &(struct timeval){timeout / SECOND, timeout % SECOND / MICROSECOND}
                             : nullptr);
        g_ptr_array_add(events, event);
    }
    event_base_dispatch(server->events);
}

static int serve(struct server *server, struct serve_options *own, GError **error)
{
    struct options *options = &own->common;
    int64_t interval = options->interval ? options->interval : DEFAULT_INTERVAL;
    // First, so that a port that is taken costs the targets nothing.
    g_autoptr(Http) http = http_listen(server->events, &own->address, handle, server, error);

    options->interval = 0; // the loop has its own timer
    if (!http || !run_start(&server->run, options, error))
        return EXIT_FAILED;
    server->run.outlet = -1;
    g_autofree char *address = http_address(http);
    fprintf(stderr, "Serving http://%s/\n", address);
    serve_until_over(server, interval);
    return run_exit_status(&server->run);
}

int command_serve(int argc, char **argv)
{
    struct serve_options own = {};
    g_autoptr(GError) error = nullptr;

    options_parse(&own.common,
                  (struct argp){own_options, parse_own,
                                .doc =
                                    "Serve Prometheus metrics at /metrics, pprof profiles at "
                                    "/debug/pprof/allocs and /debug/pprof/heap, and a page at /."},
                  OPTIONS_SERVED, argc, argv);
    struct server server = {.events = event_base_new(),
                            .totals = totals_new(own.common.session.measures)};
    int status = serve(&server, &own, &error);

    if (error)
        complain("%s", error->message);
    forget_drawn(&server);
    totals_free(server.totals);
    run_clear(&server.run);
    event_base_free(server.events);
    options_clear(&own.common);
    return status;
}
