// Keeps ordinary tasks from preempting the calling thread, where that is allowed.
#pragma once

// Returns whether there is anything to undo.
bool urgency_begin(void);
void urgency_end(const bool *began);
#define URGENT [[maybe_unused, gnu::cleanup(urgency_end)]] bool urgent = urgency_begin()
