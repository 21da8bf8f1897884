// The frames of a profile that is being read.
#pragma once

#include "pprof/record.h"

typedef struct code_reader CodeReader;

// Checks that the samples name nothing that is missing. The frames go to `loaded`, whose command
// must be known.
CodeReader *code_reader_new(const Pb__Profile *message, Loaded *loaded, GError **error);
void code_reader_free(CodeReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CodeReader, code_reader_free)

// Interned and printable; null for 0, and for a place that is not in the table.
const char *code_text(const CodeReader *reader, int64_t place);
// With the key that sifting would give it.
struct backtrace *code_backtrace(const CodeReader *reader, const Pb__Sample *sample, enum loss cut,
                                 uint64_t *key);
