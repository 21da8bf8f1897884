#include "base/urgency.h"

#include <sched.h>

bool urgency_begin(void)
{
    return sched_getscheduler(0) == SCHED_OTHER &&
           !sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1});
}

void urgency_end(const bool *began)
{
    if (*began)
        sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){});
}
