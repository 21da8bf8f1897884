// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// One object, so that the programs share their maps and every helper can be inlined.
#include "bpf/probes/allocators.h"
#include "bpf/probes/control.h"
#include "bpf/probes/faults.h"
#include "bpf/probes/lifecycle.h"

char licence[] SEC("license") = "Dual BSD/GPL";
