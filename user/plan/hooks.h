// The words of a file through which the sampler can be hooked in. All addresses are those that the
// file was linked for.
#pragma once

#include "include/hooks.h"
#include "plan/plan.h"

struct hook_target {
    enum hook_shape shape;
    struct hook_link link;
    enum layer layer;
    uint64_t table_word; // for Python: where its allocator table has the function
};

// A word that the loader fills in.
struct relocated_word {
    uint64_t address; // 0 if there is none
    uint64_t in_file;
};

struct hook_plan {
    const struct plan *plan;
    GArray *pointers; // uint64_t: words that may hold the address of an allocator's function
    GArray *exports;  // uint64_t: the values of dynamic symbols, which lack the load bias
    bool exports_malloc;
    uint64_t exported_malloc; // its address, if so
    bool is_loader, is_dynamic;
    uint64_t debug_slot;
    const char *obstacle;             // why its allocator cannot be hooked, or null
    struct relocated_word own_malloc; // through which its own code calls malloc
    struct relocated_word python_malloc;
    uint64_t call, sigreturn; // in a C library: X86_CALL_AND_RETURN and X86_SIGRETURN
};

// Borrows the plan.
struct hook_plan *plan_hooks(Image *image, const struct plan *plan);
void hook_plan_free(struct hook_plan *hooks);
