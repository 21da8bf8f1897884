// Limits the CPU time and memory that one file's DWARF may take. Its size says little of either,
// since its tables can refer to each other any number of times.
#pragma once

#include <stdint.h>

// All zeros is a fresh one.
struct allowance {
    int64_t cpu_ns, bytes; // spent
    bool is_spent;
    int64_t last_cpu_ns, last_rss, last_tick;
};

// What this thread has done until now is not charged.
void allowance_resume(struct allowance *allowance);
// Charges what it has done since, and returns whether it may go on. Cheap enough for every step of
// a loop.
bool allowance_charge(struct allowance *allowance);
