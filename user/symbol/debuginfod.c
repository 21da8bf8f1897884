#include "symbol/debuginfod.h"

#include "base/signals.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <errno.h>
#include <stdlib.h>

// The library is loaded only on request, so that no other run has network code in it at all.
#define LOAD(library, function) ((typeof(&function))dlsym(library, #function))

struct debuginfod {
    debuginfod_client *client;
    typeof(&debuginfod_find_debuginfo) find;
    typeof(&debuginfod_end) end;
    int failure;
};

// The library's own are 90 s without progress, three times over, and no end to a slow download.
static const char *const default_limits[][2] = {
    {DEBUGINFOD_TIMEOUT_ENV_VAR, "10"},
    {DEBUGINFOD_MAXTIME_ENV_VAR, "120"},
    {DEBUGINFOD_RETRY_LIMIT_ENV_VAR, "0"},
    {DEBUGINFOD_MAXSIZE_ENV_VAR, "2147483648"},
};

// These signals are blocked, and nobody reads them while stacks are being named.
static int is_interrupted(debuginfod_client *, long, long)
{
    sigset_t pending, stops = signals_that_end();
    return !sigpending(&pending) && !sigandset(&pending, &pending, &stops) &&
           !sigisemptyset(&pending);
}

Debuginfod *debuginfod_open(GError **error)
{
    g_autofree char *urls = g_strdup(g_getenv(DEBUGINFOD_URLS_ENV_VAR));
    if (!urls || !*g_strstrip(urls))
        return (void)fail(error, "--debuginfod needs a server; set DEBUGINFOD_URLS, and keep it "
                                 "with `sudo --preserve-env=DEBUGINFOD_URLS`"),
               nullptr;
    void *library = dlopen(DEBUGINFOD_SONAME, RTLD_NOW);
    if (!library)
        return (void)fail(error, "--debuginfod needs elfutils' client library; install it (%s)",
                          dlerror()),
               nullptr;

    for (size_t i = 0; i < G_N_ELEMENTS(default_limits); i++)
        g_setenv(default_limits[i][0], default_limits[i][1], false);
    struct debuginfod debuginfod = {LOAD(library, debuginfod_begin)(),
                                    LOAD(library, debuginfod_find_debuginfo),
                                    LOAD(library, debuginfod_end), 0};
    if (!debuginfod.client)
        return (void)fail(error, "cannot start a debuginfod client; run without --debuginfod"),
               nullptr;
    LOAD(library, debuginfod_set_progressfn)(debuginfod.client, is_interrupted);
    return g_memdup2(&debuginfod, sizeof(debuginfod));
}

void debuginfod_close(Debuginfod *debuginfod)
{
    if (debuginfod)
        debuginfod->end(debuginfod->client);
    g_free(debuginfod);
}

int debuginfod_fetch(Debuginfod *debuginfod, const char *build_id)
{
    if (!debuginfod || debuginfod->failure)
        return -1;
    int fd = debuginfod->find(debuginfod->client, (const unsigned char *)build_id, 0, nullptr);
    // A server that is down would otherwise cost its timeout for every file.
    if (fd < 0 && fd != -ENOENT && fd != -EFBIG)
        debuginfod->failure = -fd;
    else if (fd < 0 && is_interrupted(nullptr, 0, 0))
        debuginfod->failure = EINTR;
    return MAX(fd, -1);
}

int debuginfod_failure(const Debuginfod *debuginfod)
{
    return debuginfod ? debuginfod->failure : 0;
}
