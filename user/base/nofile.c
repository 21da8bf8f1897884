#include "base/nofile.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/resource.h>

#define LEAST_LIMIT 256
#define RESERVE 64
#define MARGIN 64 // the last below the reserve; they are short once half of these are taken

static struct rlimit original;
static atomic_bool is_short;

static void set_soft_limit(rlim_t soft)
{
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){soft, original.rlim_max});
}

bool nofile_raise(GError **error)
{
    getrlimit(RLIMIT_NOFILE, &original);
    is_short = original.rlim_max < LEAST_LIMIT;
    if (!is_short)
        set_soft_limit(original.rlim_max - RESERVE);
    return nofile_suffices(error);
}

void nofile_restore(void)
{
    set_soft_limit(original.rlim_cur);
}

// The kernel hands out the lowest free number, so the last ones fill only once the rest have.
static bool is_margin_crowded(void)
{
    struct pollfd last[MARGIN];
    int unused = 0;

    for (int i = 0; i < MARGIN; i++)
        last[i] = (struct pollfd){.fd = (int)original.rlim_max - RESERVE - 1 - i};
    if (poll(last, MARGIN, 0) < 0)
        return false;
    for (int i = 0; i < MARGIN; i++)
        unused += last[i].revents == POLLNVAL;
    return unused < MARGIN / 2;
}

bool nofile_suffices(GError **error)
{
    if (!is_short && is_margin_crowded())
        is_short = true;
    return !is_short ||
           fail(error,
                "the limit of %lu open files is too low: heapsnoop needs %d, and more for each "
                "process, library and probe; raise it with `ulimit -n`, or systemd's LimitNOFILE",
                original.rlim_max, LEAST_LIMIT);
}

void nofile_use_reserve(void)
{
    set_soft_limit(original.rlim_max);
}
