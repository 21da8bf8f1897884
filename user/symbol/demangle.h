// Turns a symbol into the name that the source gives its function.
#pragma once

#define MAX_NAME 4096

// Whether it is C++'s or Rust's.
bool demangle_applies(const char *symbol);

// Qualified, with no parameters, hash or compiler's suffix, and at most MAX_NAME bytes long. Free
// with g_free. `overruns` counts the names of one file that took too long: after a few, the rest
// are left mangled.
char *demangle(const char *symbol, unsigned *overruns);
