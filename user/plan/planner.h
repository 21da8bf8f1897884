// What the parts of plan/ share while they plan one file.
#pragma once

#include "elf/decode.h"
#include "plan/hooks.h"

#define MAX_SITES_PER_FILE 2048
#define MAX_INNER_CALLS_PER_FILE 8192
#define MAX_FOLLOWED 1000000 // instructions, in all of one file

struct planner {
    Image *image;
    Cfi *cfi;
    Decoder *decoder;
    struct plan *plan;
    GHashTable *functions; // decoded, by their range
    bool follows;
    // Bounds on the work that a hostile file can cause
    uint64_t decoded_bytes;
    uint64_t followed;
};

// The arguments of an allocation function, numbered from 1. 0 means that there is no such one.
struct signature {
    uint8_t size;
    uint8_t count;
    uint8_t block;
    uint8_t alignment;
    bool page_aligned;
    uint8_t extra;    // one more that BPF needs
    bool is_followed; // by a return probe, which needs the stack as it was at the entry
};

// plan.c
// The instructions of the function that holds `address`; null if they cannot be trusted.
const GArray *planner_function(struct planner *planner, uint64_t address);
// Whether `address` is in a function whose instructions cannot be trusted.
bool planner_is_blind_at(struct planner *planner, uint64_t address);
// The places whose bytes could encode `target` in an instruction, as uint64_t. Null if there are
// more than `most`, or too much code to search.
GArray *planner_mentions(struct planner *planner, uint64_t target, unsigned most);
// False, with a gap in the plan, if it cannot be probed or is 0.
bool planner_add_site(struct planner *planner, uint64_t address, const char *function,
                      struct site site);
void planner_add_inner_call(struct planner *planner, const struct instruction *call);

// Whether the instruction has this address as an operand.
bool planner_names(const struct instruction *instruction, uint64_t address);

// entry.c: a site for every call of the function, with no layer yet. Returns its address, or 0.
uint64_t entry_site(struct planner *planner, uint64_t entry, struct signature signature,
                    struct site *site);
// entry.c: past any stubs that only jump on.
uint64_t entry_resolve(struct planner *planner, uint64_t entry);

// reach.c: the calls, as struct instruction, that the code at `entry` makes before it returns, and
// in `reached` those of `entries` (uint64_t) that it jumps to, where the search stops.
GArray *reach_calls(struct planner *planner, uint64_t entry, const GArray *entries,
                    GArray *reached);
// reach.c: likewise its returns and traps.
GArray *reach_stops(struct planner *planner, uint64_t entry, const GArray *entries);
// reach.c: marks as the allocator's own the calls of a function, and of its callees to `depth`.
void reach_add_inner_calls(struct planner *planner, uint64_t function, int depth);

// hook_targets.c: a function that the sampler can stand in for. `flags` are of enum link_flag.
void hooks_add_function(struct planner *planner, const struct symbol *symbol, enum layer layer,
                        enum hook_shape shape, struct signature signature, uint8_t flags);
bool hooks_has_target(const struct plan *plan, uint64_t function);
// hook_targets.c: the function is malloc, and reaches no other entry point.
void hooks_make_plain(struct planner *planner, uint64_t function);
// hook_targets.c: a function in Python's allocator table.
void hooks_add_table_entry(struct planner *planner, uint64_t word, enum layer layer,
                           enum hook_shape shape, struct signature signature);

// native.c, mappings.c, pymalloc.c, python.c, ruby.c, slots.c, usdt.c
void plan_native_allocator(struct planner *planner);
void plan_mappings(struct planner *planner, bool is_libc);
void plan_pymalloc(struct planner *planner);
void plan_python_frames(struct planner *planner);
void plan_ruby(struct planner *planner);
// `pools` is how many sizes of slot there are, or 0 if that is not known.
void plan_slots(struct planner *planner, unsigned pools);
void plan_usdt(struct planner *planner);
