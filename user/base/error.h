// Errors are GErrors whose message names the cause and, where there is one, the cure.
#pragma once

#include <glib.h>

#define HEAPSNOOP_ERROR g_quark_from_static_string("heapsnoop")

#define RUN_AS_ROOT "run heapsnoop as root, with CAP_SYS_PTRACE and CAP_DAC_OVERRIDE"

// Sets *error, if it is wanted, and is false.
#define fail(error, ...) (g_set_error(error, HEAPSNOOP_ERROR, 0, __VA_ARGS__), false)

// Writes "heapsnoop: ..." and a newline to standard error, made safe for a terminal.
void complain(const char *format, ...) G_GNUC_PRINTF(1, 2);
