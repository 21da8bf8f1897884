// One process's live heap, as the kernel's tables are read into it. For one thread at a time.
#pragma once

#include "include/live.h"
#include "include/process.h"
#include "symbol/namer.h"

struct live_heap {
    struct process_identity identity;
    struct process_heap kernels; // as last read
    bool has_probes, has_samples;
    double interval; // the coarsest at which it has been sampled
    int64_t since, until;
    bool ended, is_replaced;
    bool is_final; // it has been counted since it ended
    bool is_reported;
    int statm;
    int64_t anonymous_rss, file_rss; // as last read
    struct amount lifetimes[LIFETIME_ROWS];

    GHashTable *sites, *sizes;
    GTree *mappings;
    struct process_heap mapped; // as the kernel has it for blocks
    bool has_too_many_mappings;
    // A history has a point for every `stride` steps, and is thinned out when it is full.
    GArray *times, *rss;
    unsigned stride, steps;
};

struct live_heap *heap_new(const struct process_identity *identity);
void heap_free(void *data);
// Whether no free of the blocks in this layer, with or without FROM_SAMPLER, can have been missed.
bool heap_trusts(const struct live_heap *heap, uint32_t layer);
// Whether some stacks' blocks are freed past the probes and hooks. Those stacks are left out.
bool heap_has_unseen_frees(const struct live_heap *heap);

void heap_set_holder(struct live_heap *heap, const struct holder_key *key,
                     const struct holder *holder);
void heap_add_mapping(struct live_heap *heap, const struct mapping_event *event);
// After its holders have been set.
void heap_add_point(struct live_heap *heap, int64_t now);

// A count of its blocks: it starts with the mappings, and each of the kernel's is then added.
void heap_start_count(struct live_heap *heap, const struct measures *measures);
void heap_count_block(struct live_heap *heap, const struct measures *measures,
                      const struct block *block);

void heap_fill(struct live_heap *heap, Namer *namer, struct process *process);
