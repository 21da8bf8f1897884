#include "base/nofile.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/resource.h>

#define LEAST_LIMIT 256
#define USUAL_INHERITED 16 // which that leaves room for
#define RESERVE 64
#define MARGIN 64 // the last below the reserve; they are short once half of these are taken

static struct rlimit original;
static unsigned least;
static atomic_bool is_short;

static void set_soft_limit(rlim_t soft)
{
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){soft, original.rlim_max});
}

static unsigned count_open(void)
{
    g_autoptr(GDir) folder = g_dir_open("/proc/self/fd", 0, nullptr);
    unsigned count = 0;

    while (folder && g_dir_read_name(folder))
        count++;
    return count;
}

bool nofile_raise(GError **error)
{
    getrlimit(RLIMIT_NOFILE, &original);
    least = LEAST_LIMIT + MAX(count_open(), USUAL_INHERITED) - USUAL_INHERITED;
    is_short = original.rlim_max < least;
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
                "the limit of %lu open files is too low: heapsnoop needs %u, and more for each "
                "process, library and probe; raise it with `ulimit -n`, or systemd's LimitNOFILE",
                original.rlim_max, least);
}

void nofile_use_reserve(void)
{
    set_soft_limit(original.rlim_max);
}
