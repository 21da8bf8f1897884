// A thread that sleeps until a BPF ring has data, a deadline passes or it is woken.
#pragma once

#include <bpf/libbpf.h>
#include <stdint.h>

typedef struct worker Worker;

// Does the work, consuming the ring, and gives the time by which to be called again.
typedef int64_t (*worker_turn)(void *context);

// `other` is a further descriptor to wake for, or -1.
Worker *worker_start(const char *name, const struct ring_buffer *ring, int other, worker_turn turn,
                     void *context);
// Both accept null.
void worker_wake(Worker *worker);
// Waits for the turn that is under way.
void worker_stop(Worker *worker);
