// Keeps ordinary tasks from preempting the calling thread, where that is allowed.
#pragma once

#include <glib.h>
#include <stdbool.h>

// Returns whether there is anything to undo.
bool urgency_begin(void);
void urgency_end(const bool *began);
#define URGENT G_GNUC_UNUSED __attribute__((cleanup(urgency_end))) bool urgent = urgency_begin()
