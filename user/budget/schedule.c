#include "budget/schedule.h"

#include "include/process.h"

#include <glib.h>

#define SHORTEST_WINDOW (100 * MICROSECOND)
#define LONGEST_WINDOW (200 * MILLISECOND)
// Were a gap set by the window before it, a busy phase would push the next window out of that
// phase, and so be undercounted. Gaps and lengths follow an average over this many windows instead.
#define MEMORY 16
#define CALM_FOR SECOND
#define CALM_SHARE 0.7 // of the rate; less than all, so that a process does not flap
// Switching wakes us on a CPU that the target may want, and flushes its instruction pipeline.
#define SWITCHING_COST (25 * MICROSECOND)

void schedule_start(struct schedule *schedule, double rate, struct meter_reading reading)
{
    *schedule = (struct schedule){
        .rate = rate, .density = 1, .period_cost = WINDOW_COST, .closed = reading};
}

int64_t schedule_opened(struct schedule *schedule, struct meter_reading reading)
{
    schedule->opened = reading;
    return reading.now +
           (int64_t)CLAMP(WINDOW_COST / schedule->density, SHORTEST_WINDOW, LONGEST_WINDOW);
}

int64_t schedule_closed(struct schedule *schedule, struct meter_reading reading, double chance)
{
    double length = (double)MAX(reading.now - schedule->opened.now, 1);
    double cost = (double)MAX(reading.spent - schedule->opened.spent, 1);
    double period_cost = (double)(reading.spent - schedule->closed.spent + SWITCHING_COST);

    bool is_cheap = cost < CALM_SHARE * schedule->rate * length;
    schedule->calm = is_cheap ? schedule->calm + (int64_t)length : 0;
    // The first few windows count for more, since nothing was known before them.
    schedule->windows++;
    double share = 1.0 / (double)MIN(schedule->windows + 1, MEMORY);
    schedule->density += share * (cost / length - schedule->density);
    schedule->period_cost += share * (period_cost - schedule->period_cost);
    schedule->length += share * (length - schedule->length);
    schedule->closed = reading;

    // Debt is worked off over several gaps, since a long one would leave a hole in the sample.
    double debt = (double)MAX(0, RESERVE_NS / 2 - reading.credit);
    double gap =
        MAX(0, (schedule->period_cost + debt / MEMORY) / schedule->rate - schedule->length);
    // Random, so that it cannot fall into step with a periodic program.
    return reading.now + (int64_t)(gap * (0.25 + 1.5 * chance));
}

bool schedule_is_calm(const struct schedule *schedule)
{
    return schedule->calm >= CALM_FOR && schedule->closed.credit >= ALLOWANCE_NS / 2;
}
