#include "base/signals.h"

#include <glib.h>

sigset_t signals_that_end(void)
{
    static const int fatal[] = {SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};
    struct sigaction on_hangup;
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < G_N_ELEMENTS(fatal); i++)
        sigaddset(&set, fatal[i]);
    if (!sigaction(SIGHUP, nullptr, &on_hangup) && on_hangup.sa_handler != SIG_IGN)
        sigaddset(&set, SIGHUP);
    return set;
}
