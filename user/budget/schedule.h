// When to watch a process that is too hot to watch all the time. Pure: the caller has the clock.
#pragma once

#include "base/clock.h"

// A window should cost this much, and is closed early at twice it: about the most that a request
// to a server can be delayed.
#define WINDOW_COST (400 * MICROSECOND)
#define WINDOW_COST_LIMIT (2 * WINDOW_COST)

// A process's account with the kernel's token bucket.
struct meter_reading {
    int64_t now;
    int64_t credit;
    int64_t spent; // in all
};

struct schedule {
    double rate; // the nanoseconds of cost to spend in each nanosecond
    // Averages over the last windows
    double density; // cost in a window, over its length
    double period_cost;
    double length;
    int64_t windows;
    struct meter_reading opened, closed;
    int64_t calm; // for how long the windows have shown that it could be watched all the time
};

void schedule_start(struct schedule *schedule, double rate, struct meter_reading reading);
// Gives the time at which to close the window.
int64_t schedule_opened(struct schedule *schedule, struct meter_reading reading);
// Gives the time at which to open the next. `chance` is uniform in [0, 1).
int64_t schedule_closed(struct schedule *schedule, struct meter_reading reading, double chance);
bool schedule_is_calm(const struct schedule *schedule);
