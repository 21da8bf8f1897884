// A figure that is exact, or an estimate with a 90% interval.
#pragma once

struct amount {
    double value;
    double variance; // from sampling, which shrinks as samples add up
    double under;    // how far below and above the truth may lie for other reasons, which does not
    double over;
    bool estimated;
};

struct tally {
    struct amount calls;
    struct amount bytes;
    struct amount usable; // the bytes of the size classes that the requests fall in
};

struct amount amount_exact(double value);
void amount_add(struct amount *sum, struct amount part);
struct amount amount_scaled(struct amount amount, double factor);
double amount_low(struct amount amount);
double amount_high(struct amount amount);
// How far sampling may have moved it either way, for a figure that can be negative.
double amount_margin(struct amount amount);

// Usable less requested bytes.
struct amount tally_waste(const struct tally *tally);
void tally_add(struct tally *sum, const struct tally *part);
// Adds calls that the same windows saw. Such figures can err together, so their deviations add up.
void tally_join(struct tally *sum, const struct tally *part);
// Tightens a `part` of `all`, both made by tally_join(), given a `whole` that measures all at once.
void tally_narrow(struct tally *part, const struct tally *all, const struct tally *whole);
struct tally tally_scaled(const struct tally *tally, double factor);
