// A read-only HTTP server that no client can hold up or fill. Each connection has one request.
#pragma once

#include "base/error.h"

#include <event2/event.h>
#include <netinet/in.h>

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    };
};

struct http_reply {
    int status;
    const char *type;
    const char *file_name; // to save it under, or null
    GBytes *body;          // the server takes this reference
};

typedef struct http Http;
// `query` is empty if there is none.
typedef struct http_reply (*http_handler)(const char *path, const char *query, void *context);

// IPv4:PORT, [IPv6]:PORT, localhost:PORT, :PORT for every IPv4 address, or PORT on loopback.
bool http_parse_address(const char *text, struct address *address, GError **error);

Http *http_listen(struct event_base *events, const struct address *address, http_handler handler,
                  void *context, GError **error);
void http_free(Http *http);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Http, http_free)

// With the port that it was given. Free with g_free.
char *http_address(const Http *http);
struct http_reply http_text(int status, const char *text);
