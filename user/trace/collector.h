// Moves counts and stacks from the kernel to the ledger, on a thread of its own, so that the
// kernel's tables never fill while the output or the tracker is busy.
#pragma once

#include "trace/ledger.h"

typedef struct collector Collector;

Collector *collector_start(Kernel *kernel, Ledger *ledger, Namer *namer, GError **error);
// Collects once more. Accepts null.
void collector_stop(Collector *collector);

// Brings the ledger up to now.
void collector_flush(Collector *collector);
