// Points a process's allocator calls at its sampler, and back, through data alone.
#pragma once

#include "plan/hooks.h"

struct loaded {
    const struct hook_plan *hooks;
    uint64_t bias;
    bool is_program;
    bool is_permanent; // it cannot be unloaded under a write
};

struct hooking {
    int memory;
    uint64_t base;         // the sampler's
    uint64_t loader_state; // the address of r_debug's r_state
    uint64_t call, sigreturn;
    uint64_t biases[BANK_COUNT]; // of the files whose allocators are hooked
    uint8_t bank_layers[BANK_COUNT];
    uint32_t layers;
    uint64_t python_malloc; // the word of Python's table, or 0
    struct hook_link links[LINK_COUNT];
};

// In each of these, `loaded` holds struct loaded.

// Whether the loader has mapped all that the program starts with. `is_held` allows for one that has
// not listed them yet.
bool hooking_can_start(int memory, const GArray *loaded, bool is_held);
// Fills in all but `memory` and `base`, or says why it is better left to probes. `with_python`
// includes the interpreter that the program starts with.
bool hooking_choose(struct hooking *hooking, const GArray *loaded, bool with_python,
                    GError **error);
// Tells a new sampler what its hooks stand for. With `is_exact`, its filter lets every free
// through.
bool hooking_prepare(const struct hooking *hooking, bool is_exact, GError **error);

// Both can be repeated. The first is false while Python's table has yet to be relocated.
bool hooking_set(const struct hooking *hooking, const GArray *loaded);
void hooking_clear(const struct hooking *hooking, const GArray *loaded);
// Makes hooking_clear() do nothing to the process and its forks, in this run and in later ones.
void hooking_keep(const struct hooking *hooking);

// Whether Python's table leads straight to the sampler, where it is meant to.
bool hooking_has_python(const struct hooking *hooking);
