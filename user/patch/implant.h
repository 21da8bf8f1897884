// Maps the sampler into a process. Nothing calls it until hooks are set.
#pragma once

#include "include/hooks.h"
#include "patch/borrow.h"

// Our side of what a process has been given. Its forks have the same.
struct implant {
    uint64_t base;  // of its code
    uint64_t inode; // of its code, as stat() gives it
    int counts;     // the file behind `shared`
    struct sampler_shared *shared;
};

// A sampler from an earlier run is replaced where it lies, and starts afresh. The request's job and
// mappings are filled in here. `claims` is from claims_open(); the claim that is taken with it
// keeps other instances off this sampler until implant_close(). Claims go by the kernel's `tgid`.
bool implant_create(struct implant *implant, struct borrow_request request, uint32_t tgid,
                    int claims, GError **error);
void implant_close(struct implant *implant, int claims);

// Whether a file holds this build's sampler, and can never hold anything else.
bool implant_is_code(int file);
// Whether a process has all of it, which one that was forked meanwhile may not.
bool implant_is_in(const struct implant *implant, int pid);

// Empties a slot whose process has gone, and lets it and its strips be claimed again.
void implant_vacate(struct implant *implant, uint32_t slot);

// The address of a part of the sampler's private memory.
#define implant_private(base, member)                                                              \
    ((base) + SAMPLER_CODE_SIZE + offsetof(struct sampler_private, member))
// How far into the sampler the hook of a link is.
uint64_t implant_hook_offset(unsigned link);
