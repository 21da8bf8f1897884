#include "profile/amount.h"

#include <math.h>

#define DEVIATIONS_FOR_90_PERCENT 1.645

struct amount amount_exact(double value)
{
    return (struct amount){.value = value};
}

void amount_add(struct amount *sum, struct amount part)
{
    sum->value += part.value;
    sum->variance += part.variance;
    sum->under += part.under;
    sum->over += part.over;
    sum->estimated |= part.estimated;
}

struct amount amount_scaled(struct amount amount, double factor)
{
    return (struct amount){amount.value * factor, amount.variance * factor * factor,
                           amount.under * factor, amount.over * factor, amount.estimated};
}

double amount_margin(struct amount amount)
{
    return DEVIATIONS_FOR_90_PERCENT * sqrt(amount.variance);
}

double amount_low(struct amount amount)
{
    return fmax(0, amount.value - amount.under - amount_margin(amount));
}

double amount_high(struct amount amount)
{
    return amount.value + amount.over + amount_margin(amount);
}

struct amount tally_waste(const struct tally *tally)
{
    struct amount usable = tally->usable;
    double share = usable.value > 0 ? fmax(0, 1 - tally->bytes.value / usable.value) : 0;
    // The two err together, but for the slack that only the usable bytes have.
    struct amount waste = amount_scaled(usable, share);
    waste.value = fmax(0, usable.value - tally->bytes.value);
    waste.over = tally->bytes.over * share + fmax(0, usable.over - tally->bytes.over);
    return waste;
}

void tally_add(struct tally *sum, const struct tally *part)
{
    amount_add(&sum->calls, part->calls);
    amount_add(&sum->bytes, part->bytes);
    amount_add(&sum->usable, part->usable);
}

static void amount_join(struct amount *sum, struct amount part)
{
    if (part.variance > 0)
        part.variance += 2 * sqrt(sum->variance * part.variance);
    amount_add(sum, part);
}

void tally_join(struct tally *sum, const struct tally *part)
{
    amount_join(&sum->calls, part->calls);
    amount_join(&sum->bytes, part->bytes);
    amount_join(&sum->usable, part->usable);
}

// A part is the whole less the rest, so it deviates by no more than those two together.
static void amount_narrow(struct amount *part, struct amount all, struct amount whole)
{
    double rest = fmax(0, sqrt(all.variance) - sqrt(part->variance));
    part->variance = fmin(part->variance, pow(sqrt(whole.variance) + rest, 2));
    // Each of many rows allows for calls that went unseen, and the whole does so once.
    if (whole.estimated)
        part->over = fmin(part->over, fmax(amount_high(whole) - part->value, 0));
}

void tally_narrow(struct tally *part, const struct tally *all, const struct tally *whole)
{
    amount_narrow(&part->calls, all->calls, whole->calls);
    amount_narrow(&part->bytes, all->bytes, whole->bytes);
    amount_narrow(&part->usable, all->usable, whole->usable);
}

struct tally tally_scaled(const struct tally *tally, double factor)
{
    return (struct tally){amount_scaled(tally->calls, factor), amount_scaled(tally->bytes, factor),
                          amount_scaled(tally->usable, factor)};
}
