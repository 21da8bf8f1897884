// Pauses and resumes one address space's probes by writing single bytes of its code.
//
// Pausing writes the file's own byte, which is always safe. A breakpoint that the kernel does not
// own kills the process, so the caller must forget a file's sites before the link on them closes.
#pragma once

#include <stdint.h>

typedef struct breakpoints Breakpoints;

// Bound to the address space that the process has now, whatever later becomes of the pid.
Breakpoints *breakpoints_open(int pid);
void breakpoints_free(Breakpoints *breakpoints);

struct placed_site {
    uint64_t address;
    uint8_t original;
    const volatile uint32_t *activity; // changes when it is hit
};

enum site_state {
    SITE_ARMED,
    SITE_PAUSED,
    SITE_ALTERED, // neither, or unreadable; it is left alone
};

// What the site's byte is now.
enum site_state breakpoints_inspect(const Breakpoints *breakpoints, uint64_t address,
                                    uint8_t original);
// Takes charge of a site. It will be resumed only if `owned`: our link covers it, and the kernel
// was seen to install it here or in the address space that this one was forked from.
void breakpoints_add(Breakpoints *breakpoints, uint32_t file, struct placed_site site, bool owned);
void breakpoints_forget(Breakpoints *breakpoints, uint32_t file);

// Python has 200 sites of which a program uses a few. Without `all`, only those that have been hit
// lately are paused. Returns how many of them were thought to be armed.
unsigned breakpoints_pause(Breakpoints *breakpoints, bool all);
// A child traps for nothing on the breakpoints that it has inherited, until it has links of its
// own.
void breakpoints_pause_unowned(Breakpoints *breakpoints);
// Without `all`, only those that we paused.
void breakpoints_resume(Breakpoints *breakpoints, bool all);
