#include "patch/breakpoints.h"

#include "base/scope.h"
#include "include/x86.h"
#include "patch/space.h"

// A window is short, and misses the sites of most of a program's phases.
#define PAUSES_AFTER_A_HIT 500

struct breakpoint {
    struct placed_site site;
    uint32_t file;
    uint32_t activity; // when it was last paused
    unsigned warmth;   // how many more times to pause it if it is not hit
    bool owned;
    bool is_paused;
};

struct breakpoints {
    int memory;
    GArray *sites;
};

Breakpoints *breakpoints_open(int pid)
{
    Breakpoints *breakpoints = g_new0(Breakpoints, 1);

    breakpoints->memory = space_open(pid);
    breakpoints->sites = g_array_new(false, false, sizeof(struct breakpoint));
    return breakpoints;
}

void breakpoints_free(Breakpoints *breakpoints)
{
    if (!breakpoints)
        return;
    close_fd(&breakpoints->memory);
    g_array_unref(breakpoints->sites);
    g_free(breakpoints);
}

enum site_state breakpoints_inspect(const Breakpoints *breakpoints, uint64_t address,
                                    uint8_t original)
{
    uint8_t byte;
    if (pread(breakpoints->memory, &byte, 1, (off_t)address) != 1)
        return SITE_ALTERED;
    return byte == BREAKPOINT_BYTE ? SITE_ARMED : byte == original ? SITE_PAUSED : SITE_ALTERED;
}

void breakpoints_add(Breakpoints *breakpoints, uint32_t file, struct placed_site site, bool owned)
{
    bool is_paused = breakpoints_inspect(breakpoints, site.address, site.original) != SITE_ARMED;
    struct breakpoint breakpoint = {site, file, *site.activity, 0, owned, is_paused};
    g_array_append_val(breakpoints->sites, breakpoint);
}

void breakpoints_forget(Breakpoints *breakpoints, uint32_t file)
{
    for (unsigned i = breakpoints->sites->len; i--;)
        if (g_array_index(breakpoints->sites, struct breakpoint, i).file == file)
            g_array_remove_index(breakpoints->sites, i);
}

// It fails only when the process has gone, or where the kernel forbids it: `doctor` tells.
static void write_byte(const Breakpoints *breakpoints, const struct breakpoint *breakpoint,
                       uint8_t byte)
{
    (void)!pwrite(breakpoints->memory, &byte, 1, (off_t)breakpoint->site.address);
}

unsigned breakpoints_pause(Breakpoints *breakpoints, bool all)
{
    unsigned count = 0;

    array_each(struct breakpoint, breakpoint, breakpoints->sites) {
        if (breakpoint->activity != *breakpoint->site.activity)
            breakpoint->warmth = PAUSES_AFTER_A_HIT;
        else if (breakpoint->warmth && !breakpoint->is_paused)
            breakpoint->warmth--;
        else if (!all)
            continue;
        write_byte(breakpoints, breakpoint, breakpoint->site.original);
        count += !breakpoint->is_paused;
        breakpoint->is_paused = true;
        breakpoint->activity = *breakpoint->site.activity;
    }
    return count;
}

void breakpoints_pause_unowned(Breakpoints *breakpoints)
{
    array_each(struct breakpoint, breakpoint, breakpoints->sites) {
        if (!breakpoint->owned) {
            write_byte(breakpoints, breakpoint, breakpoint->site.original);
            breakpoint->is_paused = true;
        }
    }
}

void breakpoints_resume(Breakpoints *breakpoints, bool all)
{
    array_each(struct breakpoint, breakpoint, breakpoints->sites) {
        if (breakpoint->owned && (all || breakpoint->is_paused)) {
            write_byte(breakpoints, breakpoint, BREAKPOINT_BYTE);
            breakpoint->is_paused = false;
        }
    }
}
