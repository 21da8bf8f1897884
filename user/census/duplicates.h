// Finds the strings that have equal contents, by a hash of 64 bits.
#pragma once

#include "census/memory.h"
#include "profile/census.h"

#define HASH_OVERRUN 16 // bytes past the end of a copy that are read, though they do not count

typedef struct duplicates Duplicates;

Duplicates *duplicates_new(Memory *memory);
void duplicates_free(Duplicates *duplicates);

// A hash starts from what else equal strings have in common, such as their length. It goes on over
// a copy, or over the target's memory, each part of which is shown to `inspect` if there is one.
uint64_t duplicates_start(const Duplicates *duplicates, uint64_t form);
uint64_t duplicates_hash(const Duplicates *duplicates, uint64_t hash, const uint8_t *bytes,
                         size_t size);
bool duplicates_read(const Duplicates *duplicates, uint64_t address, uint64_t size, uint64_t *hash,
                     void (*inspect)(void *data, const uint8_t *bytes, size_t size), void *data);
// Notes a string, and what it costs. Both numbers are multiples of 8.
void duplicates_add(Duplicates *duplicates, uint64_t hash, uint64_t address, uint64_t bytes);

// The start of the string that was noted with this address, or null. Free with g_free.
typedef char *(*value_reader)(void *data, uint64_t address);
// Adds the waste. With `read_value`, the strings that waste most get rows of their own.
void duplicates_report(const Duplicates *duplicates, const char *type, value_reader read_value,
                       void *data, Census *census);
