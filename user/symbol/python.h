// Names Python's frames from what BPF has sent of their code objects. Safe for any thread.
#pragma once

#include "include/python.h"
#include "profile/profile.h"

typedef struct python_names PythonNames;

PythonNames *python_names_new(void);
void python_names_free(PythonNames *names);

void python_add_piece(PythonNames *names, const struct code_piece *piece, size_t size);
size_t python_code_count(PythonNames *names);
// Forgets the codes that have not been sent again since the last time.
void python_age_codes(PythonNames *names);

// It lives as long as `names`.
const struct frame *python_name(PythonNames *names, uint64_t key);
