// Holds all threads of a process still. The kernel lets them go if heapsnoop dies.
#pragma once

#include "base/error.h"

typedef struct pause Pause;

// Fails, and holds nothing, unless every thread has stopped within a few seconds.
Pause *pause_begin(int pid, GError **error);
// On the thread that began it.
void pause_end(Pause *pause);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pause, pause_end)
