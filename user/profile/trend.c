#include "profile/trend.h"

#include <math.h>

#define QUARTER (HOLDING_STEPS / 4)
#define HALF (HOLDING_STEPS / 2)
#define LAST (HOLDING_STEPS - 1)

// A process has thousands of sites, so chance must seldom pass for growth.
#define DEVIATIONS_FOR_GROWTH 3
#define LEAST_RISES 4
#define MOST_RESIZED_BLOCKS 8
#define LEAST_CACHED_S 0.05
#define LEAST_SAMPLES_FOR_PLATEAU 20

static double sum_of(const float *series, int first, int end)
{
    double sum = 0;
    for (int step = first; step < end; step++)
        sum += series[step];
    return sum;
}

static double extreme_in(const float *series, int quarter, double (*choose)(double, double))
{
    int first = quarter * QUARTER;
    double extreme = series[first];

    for (int step = first + 1; step < first + QUARTER; step++)
        extreme = choose(extreme, series[step]);
    return extreme;
}

static double born_in(const struct holding *holding, int quarter)
{
    return sum_of(holding->born, quarter * QUARTER, (quarter + 1) * QUARTER);
}

// Unlike `bytes`, it has the young blocks under --older too.
static double level_of(const struct holding *holding)
{
    return sum_of(holding->born, 0, HOLDING_STEPS);
}

static double blocks_of(const struct holding *holding)
{
    return holding->blocks.value + holding->young_blocks;
}

static double variance_per_byte(struct amount bytes)
{
    return bytes.value > 0 ? bytes.variance / bytes.value : 0;
}

static double sampling_noise(const struct holding *holding)
{
    return fmax(variance_per_byte(holding->bytes), variance_per_byte(holding->allocated_bytes));
}

// The variance for each byte that comes or goes. Even exact levels wander, a block at a time.
static double noise_of(const struct holding *holding)
{
    double blocks = blocks_of(holding);
    return sampling_noise(holding) + (blocks > 0 ? level_of(holding) / blocks : 0);
}

// The bytes that came or went, for the level to change by `rise` from the end of step `since`.
static double turnover(const struct holding *holding, int since, double rise)
{
    return fmax(2 * sum_of(holding->born, since + 1, HOLDING_STEPS) - rise, fabs(rise));
}

// Whether the last quarter's gain falls far short of an earlier one's.
static bool has_levelled_off(const struct holding *holding, double last, double earlier)
{
    return 3 * last < earlier - 2 * sqrt(noise_of(holding) * fmax(earlier, 0));
}

static bool floor_rises(const struct holding *holding)
{
    const float *history = holding->history;
    double second = extreme_in(history, 1, fmin), third = extreme_in(history, 2, fmin),
           fourth = extreme_in(history, 3, fmin), rise = fourth - second, deepest_fall = 0;

    if (third <= second || 5 * (fourth - third) <= rise ||
        has_levelled_off(holding, extreme_in(history, 3, fmax) - extreme_in(history, 2, fmax),
                         rise / 2))
        return false;
    for (int step = QUARTER; step < HOLDING_STEPS; step++)
        deepest_fall = fmax(deepest_fall, history[step - 1] - history[step]);
    double deviation = sqrt(noise_of(holding) * turnover(holding, QUARTER, rise));
    if (rise <= DEVIATIONS_FOR_GROWTH * deviation)
        return false;
    // With no old blocks to show for it, it may be a cache that has just filled, or batches, which
    // move a level by more than the number of their blocks suggests.
    return fmin(born_in(holding, 1), born_in(holding, 2)) >= rise / 4 ||
           (rise >= 2 * deepest_fall && fourth - third > 2 * deviation);
}

// Too few blocks for the floor to tell, or a late start; but they keep coming, and hardly any go.
static bool piles_up(const struct holding *holding)
{
    const float *history = holding->history;
    int rises = 0, first = 0, last = 0;

    for (int step = QUARTER; step < HOLDING_STEPS; step++) {
        if (history[step] < 0.9 * history[step - 1])
            return false;
        if (holding->born[step] > 0 && history[step] > history[step - 1]) {
            first = rises++ ? first : step;
            last = step;
        }
    }
    if (rises < LEAST_RISES || last - first < QUARTER ||
        (LAST - last >= QUARTER && (LAST - last) * (rises - 1) > 2 * (last - first)))
        return false;
    // A sawtooth's first tooth looks the same, but has come down before.
    for (int step = 0; step < QUARTER; step++)
        if (history[step] > history[LAST])
            return false;
    return history[LAST] - history[QUARTER - 1] >=
               0.8 * sum_of(holding->born, QUARTER, HOLDING_STEPS) &&
           !has_levelled_off(holding, history[LAST] - history[LAST - QUARTER],
                             history[LAST - QUARTER] - history[HALF - 1]);
}

// A buffer that doubles is always young, and rests for up to half of the time.
static bool is_resized_upward(const struct holding *holding)
{
    const float *history = holding->history;
    double level = level_of(holding);
    int rises = 0, first = 0, last = 0;

    if (blocks_of(holding) > MOST_RESIZED_BLOCKS || level < history[LAST] / 2 ||
        holding->allocated_bytes.value < 1.5 * level || sum_of(holding->born, 0, HALF) > level / 2)
        return false;
    for (int step = 1; step < HOLDING_STEPS; step++) {
        if (history[step] < history[step - 1])
            return false;
        if (history[step] > history[step - 1] && history[step - 1] > 0) {
            first = rises++ ? first : step;
            last = step;
        }
    }
    return rises >= 2 && last >= HALF && last - first >= QUARTER;
}

static bool survives_from_every_part(const struct holding *holding)
{
    for (int quarter = 0; quarter < 4; quarter++)
        if (born_in(holding, quarter) <= level_of(holding) / HOLDING_STEPS)
            return false;
    return !has_levelled_off(holding, born_in(holding, 3),
                             fmax(born_in(holding, 1), born_in(holding, 2)));
}

static bool is_held(const struct holding *holding, const struct heap *heap)
{
    double level = level_of(holding), allocated = holding->allocated_bytes.value;

    if (!level)
        return false;
    if (2 * holding->born[LAST] <= level || 2 * level > allocated)
        return true;
    // A cache that turns over has only young blocks. By Little's law, the lowest that it falls
    // gives their mean life.
    double low = heap->has_history ? extreme_in(holding->history, 3, fmin) : 0;
    return 4 * low >= level && low * heap->seconds / allocated >= LEAST_CACHED_S;
}

struct amount trend_slope(const float series[HOLDING_STEPS], double seconds)
{
    const int first = HALF - 1, count = HOLDING_STEPS - first;
    double mean = sum_of(series, first, HOLDING_STEPS) / count, middle = (first + LAST) / 2.0;
    double product = 0, spread = 0, scatter = 0;

    for (int step = first; step < HOLDING_STEPS; step++) {
        product += (step - middle) * (series[step] - mean);
        spread += pow(step - middle, 2);
    }
    for (int step = first; step < HOLDING_STEPS; step++)
        scatter += pow(series[step] - mean - product / spread * (step - middle), 2);
    struct amount slope = {product / spread, scatter / (count - 2) / spread, .estimated = true};
    return amount_scaled(slope, seconds > 0 ? 60 * HOLDING_STEPS / seconds : 0);
}

// Of a rate that rests on so many bytes in half of the time.
static double sampling_variance(const struct holding *holding, double bytes, double seconds)
{
    return seconds > 0 ? sampling_noise(holding) * bytes * pow(120 / seconds, 2) : 0;
}

struct amount trend_rate(const struct holding *holding, double seconds)
{
    struct amount rate = trend_slope(holding->history, seconds);
    double rise = holding->history[LAST] - holding->history[HALF - 1];

    rate.variance += sampling_variance(holding, turnover(holding, HALF - 1, rise), seconds);
    return rate;
}

static struct amount rate_by_ages(const struct holding *holding, double seconds)
{
    double later = sum_of(holding->born, HALF, HOLDING_STEPS);
    struct amount gain = {later, noise_of(holding) * later, .estimated = true};

    return amount_scaled(gain, seconds > 0 ? 120 / seconds : 0);
}

static void find_survivors(const struct holding *holding, struct verdict *verdict)
{
    double old = sum_of(holding->born, 0, HALF), then = holding->history[HALF - 1];
    double freed = fmax(holding->allocated_bytes.value - level_of(holding), 0);

    if (!old && !then)
        return;
    // The level at half time lies between two readings, and no more can have gone than was freed.
    then = fmin(fmax(then, old), old + freed);
    double share = then ? old / then : 0, unsure = then ? fmin(freed / then, 1) : 0;
    double between = fabsf(holding->history[HALF] - holding->history[HALF - 2]) / 4;
    double margin = then ? fmin(unsure, between / then) * share : 0;
    verdict->has_surviving = true;
    verdict->surviving =
        (struct amount){share, then ? share * (1 - share) * sampling_noise(holding) / then : 0,
                        margin, margin, .estimated = margin > 0 || holding->bytes.estimated};
}

struct verdict trend_judge(const struct holding *holding, const struct heap *heap)
{
    struct verdict verdict = {.trend = is_held(holding, heap) ? TREND_PLATEAU : TREND_CHURN};
    struct amount rate = heap->has_history ? trend_rate(holding, heap->seconds)
                                           : rate_by_ages(holding, heap->seconds);
    bool grows = heap->has_history
                     ? floor_rises(holding) || piles_up(holding) || is_resized_upward(holding)
                     : survives_from_every_part(holding);

    // What has been given back by the end was no leak, however it rose until then.
    if (heap->has_history && level_of(holding) < extreme_in(holding->history, 3, fmin) / 2)
        grows = false;
    if (grows && rate.value > 0) {
        verdict.trend = TREND_GROWING;
        verdict.rate = rate;
    }
    if (heap->has_history)
        find_survivors(holding, &verdict);
    return verdict;
}

bool trend_is_unclear(const struct holding *holding)
{
    return holding->verdict.trend == TREND_PLATEAU &&
           holding->bytes.value < LEAST_SAMPLES_FOR_PLATEAU * variance_per_byte(holding->bytes);
}

const char *trend_name(enum trend trend)
{
    static const char *const names[] = {
        [TREND_CHURN] = "churn", [TREND_PLATEAU] = "plateau", [TREND_GROWING] = "growing"};
    return names[trend];
}
