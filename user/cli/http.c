// libevent times out only a client that is wholly silent, and has no limit on their number, so we
// keep a list of them.
#include "cli/http.h"

#include "base/clock.h"
#include "base/scope.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>

#define MOST_CLIENTS 64
#define MOST_HEADER_BYTES (16 << 10)
#define MOST_UNSENT_BYTES (256 << 20) // to all clients, before one more reply
#define TIME_TO_ASK (5 * SECOND)
#define TIME_TO_READ (60 * SECOND)
#define HTTP_METHOD_NOT_ALLOWED 405

struct client {
    struct bufferevent *connection; // with a reference of ours, so it outlives libevent's use
    int64_t deadline;
};

struct http {
    struct evhttp *server;
    struct event *sweep;
    int socket;
    GArray *clients; // oldest first
    http_handler handler;
    void *context;
};

static bool set_address(struct address *address, const char *host, uint16_t port)
{
    address->four = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
    if (inet_pton(AF_INET, host, &address->four.sin_addr))
        return true;
    address->six = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
    return inet_pton(AF_INET6, host, &address->six.sin6_addr);
}

bool http_parse_address(const char *text, struct address *address, GError **error)
{
    g_autoptr(GRegex) form =
        g_regex_new("^\\s*(?:http://)?(?:\\[?([^]]*)\\]?(:))?(\\d+)/?\\s*$", 0, 0, nullptr);
    g_autoptr(GMatchInfo) match = nullptr;
    g_auto(GStrv) parts =
        g_regex_match(form, text, 0, &match) ? g_match_info_fetch_all(match) : nullptr;
    guint64 port;

    if (parts && g_ascii_string_to_unsigned(parts[3], 10, 0, UINT16_MAX, &port, nullptr)) {
        bool is_loopback = !*parts[2] || g_str_equal(parts[1], "localhost");
        if (set_address(address,
                        is_loopback ? "127.0.0.1"
                        : *parts[1] ? parts[1]
                                    : "0.0.0.0",
                        port))
            return true;
    }
    return fail(error,
                "'%s' is not an IP address and a port; write one like 127.0.0.1:9479, "
                "[::1]:9479 or :9479",
                text);
}

static char *words_address(const struct address *address)
{
    char host[INET6_ADDRSTRLEN];
    bool is_six = address->any.sa_family == AF_INET6;

    inet_ntop(address->any.sa_family,
              is_six ? (void *)&address->six.sin6_addr : &address->four.sin_addr, host,
              sizeof(host));
    return g_strdup_printf(is_six ? "[%s]:%u" : "%s:%u", host,
                           ntohs(is_six ? address->six.sin6_port : address->four.sin_port));
}

static bool is_open(const struct client *client)
{
    bufferevent_event_cb on_event;
    bufferevent_getcb(client->connection, nullptr, nullptr, &on_event, nullptr);
    return on_event;
}

static void drop(Http *http, unsigned index)
{
    const struct client *client = &g_array_index(http->clients, struct client, index);

    if (is_open(client))
        bufferevent_trigger_event(client->connection, BEV_EVENT_TIMEOUT | BEV_EVENT_WRITING, 0);
    bufferevent_decref(client->connection);
    g_array_remove_index(http->clients, index);
}

static void sweep(int, short, void *context)
{
    Http *http = context;

    for (unsigned i = http->clients->len; i--;) {
        const struct client *client = &g_array_index(http->clients, struct client, i);
        if (!is_open(client) || clock_now() > client->deadline)
            drop(http, i);
    }
}

static size_t unsent_bytes(const struct client *client)
{
    return evbuffer_get_length(bufferevent_get_output(client->connection));
}

// A newcomer is never turned away, or idle clients could lock a scraper out. One that has not asked
// yet goes first, since its time is the shortest.
static void make_room(Http *http)
{
    const struct client *all = (struct client *)http->clients->data;
    unsigned soonest = 0;

    if (http->clients->len < MOST_CLIENTS)
        return;
    for (unsigned i = 0; i < http->clients->len; i++)
        soonest = all[i].deadline < all[soonest].deadline ? i : soonest;
    drop(http, soonest);
}

static struct bufferevent *welcome(struct event_base *events, void *context)
{
    Http *http = context;
    struct client client = {bufferevent_socket_new(events, -1, BEV_OPT_CLOSE_ON_FREE),
                            clock_now() + TIME_TO_ASK};

    sweep(-1, 0, http);
    make_room(http);
    bufferevent_incref(client.connection);
    bufferevent_setwatermark(client.connection, EV_READ, 0, 2 * MOST_HEADER_BYTES);
    g_array_append_val(http->clients, client);
    return client.connection;
}

// Likewise, slow readers of large replies go before a new request is refused.
static void limit_unsent(Http *http)
{
    size_t unsent = 0;

    for (unsigned i = http->clients->len; i--;) {
        size_t own = unsent_bytes(&g_array_index(http->clients, struct client, i));
        if (own && (unsent += own) > MOST_UNSENT_BYTES)
            drop(http, i);
    }
}

struct http_reply http_text(int status, const char *text)
{
    char *line = g_strconcat(text, "\n", nullptr);
    return (struct http_reply){status, "text/plain; charset=utf-8",
                               .body = g_bytes_new_take(line, strlen(line))};
}

static void release_body(const void *, size_t, void *body)
{
    g_bytes_unref(body);
}

static void send_reply(struct evhttp_request *request, struct http_reply reply)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    size_t size;
    const void *data = g_bytes_get_data(reply.body, &size);
    g_autofree char *length = g_strdup_printf("%zu", size);

    evhttp_add_header(headers, "Content-Type", reply.type);
    evhttp_add_header(headers, "Content-Length", length);
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "Allow", "GET, HEAD");
    evhttp_add_header(headers, "Connection", "close");
    if (reply.file_name) {
        g_autofree char *value = g_strdup_printf("attachment; filename=\"%s\"", reply.file_name);
        evhttp_add_header(headers, "Content-Disposition", value);
    }
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
        g_bytes_unref(reply.body);
    else
        evbuffer_add_reference(evhttp_request_get_output_buffer(request), data, size, release_body,
                               reply.body);
    evhttp_send_reply(request, reply.status, nullptr, nullptr);
}

static void answer(struct evhttp_request *request, void *context)
{
    Http *http = context;
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const char *path = evhttp_uri_get_path(uri), *query = evhttp_uri_get_query(uri);
    const struct bufferevent *asker =
        evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
    int64_t start = clock_now();

    limit_unsent(http);
    send_reply(request, evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD)
                            ? http->handler(path ? path : "", query ? query : "", http->context)
                            : http_text(HTTP_METHOD_NOT_ALLOWED, "Only GET and HEAD are served."));
    // The time that we took is not held against the others.
    array_each(struct client, client, http->clients)
        client->deadline = client->connection == asker ? clock_now() + TIME_TO_READ
                                                       : client->deadline + clock_now() - start;
}

Http *http_listen(struct event_base *events, const struct address *address, http_handler handler,
                  void *context, GError **error)
{
    g_autofree char *words = words_address(address);
    struct evconnlistener *listener = evconnlistener_new_bind(
        events, nullptr, nullptr, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
        SOMAXCONN, &address->any, sizeof(*address));
    if (!listener) {
        (void)fail(error, "cannot listen on %s: %s; give --listen another address or port", words,
                   g_strerror(errno));
        return nullptr;
    }

    Http *http = g_new(Http, 1);
    *http = (Http){.server = evhttp_new(events),
                   .sweep = event_new(events, -1, EV_PERSIST, sweep, http),
                   .socket = evconnlistener_get_fd(listener),
                   .clients = g_array_new(false, false, sizeof(struct client)),
                   .handler = handler,
                   .context = context};
    evhttp_bind_listener(http->server, listener);
    evhttp_set_bevcb(http->server, welcome, http);
    evhttp_set_gencb(http->server, answer, http);
    evhttp_set_max_headers_size(http->server, MOST_HEADER_BYTES);
    evhttp_set_max_body_size(http->server, 0);
    event_add(http->sweep, &(struct timeval){.tv_sec = 1});
    return http;
}

void http_free(Http *http)
{
    if (!http)
        return;
    while (http->clients->len)
        drop(http, 0);
    evhttp_free(http->server);
    event_free(http->sweep);
    g_array_unref(http->clients);
    g_free(http);
}

char *http_address(const Http *http)
{
    struct address address = {};
    getsockname(http->socket, &address.any, &(socklen_t){sizeof(address)});
    return words_address(&address);
}
