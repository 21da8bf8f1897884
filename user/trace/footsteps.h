// The stacks of each process's recent first touches, and of its live blocks, in bounded memory.
#pragma once

#include "profile/account.h"

typedef struct footsteps Footsteps;

Footsteps *footsteps_new(void);
void footsteps_free(Footsteps *footsteps);

// `period` has been sifted.
void footsteps_add(Footsteps *footsteps, const Profile *period);
// The name of a process that was in the last periods, or null.
const char *footsteps_comm(const Footsteps *footsteps, int pid);
// Gives each occupant its stacks and notices. They last until the next period is added.
void footsteps_describe(const Footsteps *footsteps, Account *account);
