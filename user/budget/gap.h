// How long a thread would have taken from one call to the next, had there been no probes. Pure.
#pragma once

// What was seen of one thread, or of several together, in windows.
struct seen {
    double cpu_ns;
    double cost_ns; // the part of that which went on traps
    double traps;
    double varied_traps;
};

// In nanoseconds.
struct gap {
    double likely, shortest, longest;
};

// A hypervisor can stop a CPU in the middle of a hit, and the window then saw next to nothing.
struct seen seen_without_stalls(struct seen seen, double trap_ns);

// `trap_ns` is what one trap costs on this machine, which sets the scale of the disturbance.
struct gap gap_without_probes(struct seen seen, double trap_ns);
