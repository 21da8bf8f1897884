// Times, in nanoseconds.
#pragma once

#include <stdint.h>
#include <time.h>

#define MICROSECOND 1000LL
#define MILLISECOND 1000000LL
#define SECOND 1000000000LL
#define NEVER INT64_MAX

// Nanoseconds on the clock that BPF's bpf_ktime_get_ns() reads.
static inline int64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

// A timeout for ppoll().
static inline struct timespec clock_until(int64_t deadline)
{
    int64_t left = deadline - clock_now();
    return left > 0 ? (struct timespec){left / SECOND, left % SECOND} : (struct timespec){};
}
