// The arithmetic of Poisson sampling, in integers: the hooks must leave vector registers alone.
#pragma once

#include <linux/types.h>

#define RANDOM_STEP 0x9e3779b97f4a7c15ULL
#define FIXED_ONE (1ULL << 63)
#define FIXED_LN_2 0x58b90bfbe8e7bcd6ULL
#define CERTAIN_RATIO 32 // a block of so many intervals is missed once in 10^13

// A random number, from a counter that advances by RANDOM_STEP (SplitMix64).
static inline __u64 draw_scramble(__u64 state)
{
    state = (state ^ state >> 30) * 0xbf58476d1ce4e5b9ULL;
    state = (state ^ state >> 27) * 0x94d049bb133111ebULL;
    return state ^ state >> 31;
}

static inline __u64 fixed_product(__u64 left, __u64 right)
{
    return (__u64)((unsigned __int128)left * right >> 63);
}

// The quotient must fit in 64 bits.
static inline __u64 wide_quotient(unsigned __int128 dividend, __u64 divisor, __u64 *remainder)
{
    __u64 quotient, rest;
    __asm__("divq %4"
            : "=a"(quotient), "=d"(rest)
            : "a"((__u64)dividend), "d"((__u64)(dividend >> 64)), "r"(divisor)
            : "cc");
    *remainder = rest;
    return quotient;
}

// How many bytes on the next sample falls, counting from 1: interval * -ln(random), rounded up.
static inline __u64 draw_distance(__u64 interval, __u64 random)
{
    __u32 zeros = __builtin_clzll(random | 1);
    __u64 mantissa = (random | 1) << zeros, logarithm = (zeros + 1ULL) << 40;

    // Each squaring gives one more bit of the mantissa's logarithm.
    for (__u64 bit = 1ULL << 39; bit; bit >>= 1) {
        __u64 square = (__u64)((unsigned __int128)mantissa * mantissa >> 64), carry = square >> 63;
        logarithm -= carry * bit;
        mantissa = square << (1 - carry);
    }
    return (__u64)((unsigned __int128)fixed_product(logarithm, FIXED_LN_2) * interval >> 40) + 1;
}

// Whether draw_distance() is within `size`. Since -ln(1 - x) > x, it seldom has to be worked out.
static inline _Bool draw_hits(__u64 interval, __u64 random, __u64 size)
{
    return (__u64)((unsigned __int128)~random * interval >> 64) <= size &&
           draw_distance(interval, random) <= size;
}

// size / (1 - exp(-size / interval)), rounded at random so that the mean is right.
static inline __u64 draw_weight(__u64 interval, __u64 random, __u64 size)
{
    if (!size || size / CERTAIN_RATIO >= interval)
        return size;
    // exp(-x) is the 64th power of exp(-x / 64), whose series is short.
    __u64 rest, part = wide_quotient((unsigned __int128)size << 57, interval, &rest);
    __u64 missed = FIXED_ONE;
#pragma GCC unroll 12
    for (__u64 term = 12; term; term--)
        missed = FIXED_ONE - fixed_product(part, missed) / term;
    for (int i = 0; i < 6; i++)
        missed = fixed_product(missed, missed);

    __u64 chance = FIXED_ONE - missed;
    __u64 weight = wide_quotient((unsigned __int128)size << 63, chance, &rest);
    return weight + (fixed_product(random >> 1, chance) < rest);
}
