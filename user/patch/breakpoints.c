#include "patch/breakpoints.h"

#include "base/scope.h"
#include "include/x86.h"

#include <fcntl.h>

struct breakpoint {
    uint64_t address;
    uint32_t file;
    uint8_t original;
    bool owned;
};

struct breakpoints {
    int memory;
    GArray *sites;
};

Breakpoints *breakpoints_open(int pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/mem", pid);
    Breakpoints *breakpoints = g_new0(Breakpoints, 1);

    breakpoints->memory = open(path, O_RDWR | O_CLOEXEC);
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

enum site_state breakpoints_inspect(const Breakpoints *breakpoints, uint64_t address, uint8_t original)
{
    uint8_t byte;
    if (pread(breakpoints->memory, &byte, 1, (off_t)address) != 1)
        return SITE_ALTERED;
    return byte == BREAKPOINT_BYTE ? SITE_ARMED : byte == original ? SITE_PAUSED : SITE_ALTERED;
}

void breakpoints_add(Breakpoints *breakpoints, uint32_t file, uint64_t address, uint8_t original,
                     bool owned)
{
    struct breakpoint site = {address, file, original, owned};
    g_array_append_val(breakpoints->sites, site);
}

void breakpoints_forget(Breakpoints *breakpoints, uint32_t file)
{
    for (unsigned i = breakpoints->sites->len; i--;)
        if (g_array_index(breakpoints->sites, struct breakpoint, i).file == file)
            g_array_remove_index(breakpoints->sites, i);
}

bool breakpoints_pause(Breakpoints *breakpoints)
{
    bool written = true;
    array_each(struct breakpoint, site, breakpoints->sites)
        written &= pwrite(breakpoints->memory, &site->original, 1, (off_t)site->address) == 1;
    return written;
}

bool breakpoints_resume(Breakpoints *breakpoints)
{
    static const uint8_t breakpoint = BREAKPOINT_BYTE;
    bool written = true;
    array_each(struct breakpoint, site, breakpoints->sites)
        if (site->owned)
            written &= pwrite(breakpoints->memory, &breakpoint, 1, (off_t)site->address) == 1;
    return written;
}
