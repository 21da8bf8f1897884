// Built twice, with two names for one function, so that one can take the other's address.
#include "workload.h"

FRAME static void *NAME(size_t size)
{
    return keep(malloc(size));
}

void *plugin_allocate(size_t size)
{
    return keep(NAME(size));
}
