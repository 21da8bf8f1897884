// Heap profiles from other writers, such as Go.
#pragma once

#include "pprof/code_read.h"

// `name` is for a process that the profile does not name.
bool foreign_read(const Pb__Profile *message, const CodeReader *code, const char *name,
                  Loaded *loaded, GError **error);
