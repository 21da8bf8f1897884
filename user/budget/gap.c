// Taking off the traps' own time is not enough. A trap empties the pipeline and wipes the branch
// history, so the code after it runs slowly for a while: a loop hardly, varied code at half speed.
// The constants were fitted to redis, sqlite3, Perl, Flask, Python scripts and loops. Times are
// shares of a trap's cost.
#include "budget/gap.h"

#include <math.h>

#define RESTART 0.09  // that any code loses
#define EVICTION 0.03 // of the program's own time: a long stack walk empties caches too
#define VARIED_SLOWDOWN 2.5
#define VARIED_MOST 1.0 // that varied code loses, however long it runs
// A gap below this is lost in the noise of the trap, and is drawn towards it.
#define RESOLUTION 0.06
#define TRAP_DOUBT 0.06
#define CORRECTION_DOUBT 0.2
#define EVICTION_DOUBT 0.08 // it is far worse when our own thread has just had the same CPU
#define RESTART_DOUBT 0.04
#define HIDDEN_SLOWDOWN 0.1
#define DEAREST_HIT 12 // with a very deep stack
#define SHORTEST_GAP_NS 2.5
// A program that keeps time by the clock loses no calls to the traps, if they take less than this.
#define CATCHES_UP_BELOW 0.35

// Inverts seen = gap + extra, where the extra starts at (slowdown - 1) * gap and levels off at
// `most`.
static double before_slowdown(double seen, double slowdown, double most)
{
    if (slowdown <= 1)
        return seen;
    double knee = most / (slowdown - 1), b = knee + most - seen;
    return (sqrt(b * b + 4 * knee * seen) - b) / 2;
}

struct seen seen_without_stalls(struct seen seen, double trap_ns)
{
    double stalled = fmax(seen.cost_ns - seen.traps * DEAREST_HIT * trap_ns, 0);
    seen.cpu_ns = fmax(seen.cpu_ns - stalled, seen.cost_ns - stalled);
    seen.cost_ns -= stalled;
    return seen;
}

struct gap gap_without_probes(struct seen seen, double trap_ns)
{
    double between = fmax(seen.cpu_ns - seen.cost_ns, 0) / seen.traps;
    double variety = fmin(1, 2 * seen.varied_traps / seen.traps);
    double program = fmax(seen.cost_ns / seen.traps - trap_ns, 0);
    double restarted = fmax(between - RESTART * trap_ns - EVICTION * program, -RESTART * trap_ns);
    // A window's edges are uncertain by a trap, which only many traps average out.
    double resolution = hypot(RESOLUTION, 1 / seen.traps) * trap_ns;
    double resolved = (restarted + hypot(restarted, 2 * resolution)) / 2;
    double likely = before_slowdown(resolved, 1 + (VARIED_SLOWDOWN - 1) * variety,
                                    VARIED_MOST * trap_ns * variety);
    double doubt =
        hypot(TRAP_DOUBT, 1 / seen.traps) * trap_ns + CORRECTION_DOUBT * fabs(between - likely);
    // Code can be varied between its calls and still make them all from one place.
    doubt += (1 - variety) * fmin(HIDDEN_SLOWDOWN * likely, VARIED_MOST * trap_ns);
    // Only a loop can call every few nanoseconds.
    double shortest = variety > 0.5 ? likely * likely / (likely + doubt + EVICTION_DOUBT * program)
                                    : likely - doubt - RESTART_DOUBT * trap_ns;
    double caught_up =
        seen.cost_ns < CATCHES_UP_BELOW * seen.cpu_ns ? seen.cost_ns / seen.traps : 0;

    return (struct gap){fmax(likely, SHORTEST_GAP_NS), fmax(shortest, SHORTEST_GAP_NS),
                        likely + doubt + caught_up};
}
