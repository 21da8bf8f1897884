#include "symbol/allowance.h"

#include "base/clock.h"
#include "base/scope.h"
#include "proc/process.h"

#define MOST_CPU (10 * SECOND)
#define MOST_BYTES (1LL << 30)

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

// Readings take system calls, so there is one at most in each of the kernel's ticks.
static bool take_reading(struct allowance *allowance)
{
    int64_t tick = read_clock(CLOCK_MONOTONIC_COARSE);
    if (tick == allowance->last_tick)
        return false;

    auto_fd statm = proc_open(getpid(), "statm");
    allowance->last_rss = proc_read_rss(statm);
    allowance->last_cpu_ns = read_clock(CLOCK_THREAD_CPUTIME_ID);
    allowance->last_tick = tick;
    return true;
}

void allowance_resume(struct allowance *allowance)
{
    take_reading(allowance);
}

bool allowance_charge(struct allowance *allowance)
{
    int64_t cpu_ns = allowance->last_cpu_ns, rss = allowance->last_rss;

    if (take_reading(allowance)) {
        allowance->cpu_ns += allowance->last_cpu_ns - cpu_ns;
        allowance->bytes += allowance->last_rss - rss;
        allowance->bytes = MAX(allowance->bytes, 0);
        allowance->is_spent |= allowance->cpu_ns > MOST_CPU || allowance->bytes > MOST_BYTES;
    }
    return !allowance->is_spent;
}
