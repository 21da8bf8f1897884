#include "base/error.h"

#include "base/text.h"

#include <stdio.h>

void complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    g_autofree char *safe = text_printable(message);
    fprintf(stderr, "heapsnoop: %s\n", safe);
}
