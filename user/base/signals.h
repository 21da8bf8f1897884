#pragma once

#include <signal.h>

// Those that end a run in good order, with its result. Under nohup, SIGHUP is not one.
sigset_t signals_that_end(void);
