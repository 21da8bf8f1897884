// Measures what a trap costs here and now, by probing a function of our own. The cost outside the
// BPF program differs severalfold between machines, and drifts with their load.
#pragma once

#include "budget/estimate.h"
#include "kernel/kernel.h"

typedef struct calibration Calibration;

Calibration *calibration_start(Kernel *kernel, GError **error);
void calibration_stop(Calibration *calibration);

// Measures again, and tells BPF.
struct trap calibration_update(Calibration *calibration);
