// Charges Ruby's objects for what they keep outside their slots. Buffers lie in no order, so those
// that must be read are set aside, and then read in order of address.
#pragma once

#include "census/duplicates.h"
#include "census/rbtypes.h"

enum rbbuffer_kind {
    BUFFER_PLAIN,
    BUFFER_TEXT,
    BUFFER_TABLE, // a hash table, which has buffers of its own
};

struct rbbuffer {
    uint64_t address, size; // as it was asked for
    struct rbtype *type;
    uint64_t spare;      // of that size
    uint32_t slot_bytes; // of a text's string
    enum rbbuffer_kind kind;
};

typedef struct rbbuffers Rbbuffers;

Rbbuffers *rbbuffers_new(Rbtypes *types, Duplicates *duplicates);
void rbbuffers_free(Rbbuffers *buffers);

void rbbuffers_add(Rbbuffers *buffers, const struct rbbuffer *buffer);
// Adds the buffers of an st_table, from a copy of it.
void rbbuffers_add_table(Rbbuffers *buffers, struct rbtype *type, const uint8_t *table);
// Adds words of which any may point at a chunk. Those that have no owner by the end are the type's.
void rbbuffers_add_guesses(Rbbuffers *buffers, const struct rbtype *type, const uint8_t *words,
                           size_t size);
// To be called after each page, so that those set aside take little memory.
void rbbuffers_keep_up(Rbbuffers *buffers);
// Charges the rest, and adds any notice.
struct malloc_share rbbuffers_finish(Rbbuffers *buffers, Census *census);
