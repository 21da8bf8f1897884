// Whether a run's live bytes stay within a limit, for --fail-over.
#pragma once

#include "base/error.h"
#include "profile/profile.h"

typedef struct gate Gate;

Gate *gate_new(void);
void gate_free(Gate *gate);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Gate, gate_free)

// Each process counts with its last level, which for one that has ended is what it never freed.
void gate_add(Gate *gate, const Profile *period);

enum passage {
    GATE_PASSED,
    GATE_EXCEEDED,
    GATE_IN_DOUBT,
};

// Unless it is passed, the error says why.
enum passage gate_decide(const Gate *gate, uint64_t limit, GError **error);
