// Gives numbers to a profile's strings, functions, mappings and locations, as it is written.
#pragma once

#include "pprof/record.h"

typedef struct code_writer CodeWriter;

CodeWriter *code_writer_new(bool is_plain);
void code_writer_free(CodeWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CodeWriter, code_writer_free)

// Its place in the string table; 0 for null.
int64_t code_string(CodeWriter *writer, const char *text);
// Sets the sample's locations. The frames must last as long as the writer.
void code_locate(CodeWriter *writer, Arena *arena, const struct backtrace *backtrace,
                 Pb__Sample *sample);
// A location that is no code, but a name.
uint64_t code_caption(CodeWriter *writer, const char *text);
// Lends all the tables to the message.
void code_tables(const CodeWriter *writer, Pb__Profile *message);
