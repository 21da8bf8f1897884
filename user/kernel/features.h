// What this kernel and this user allow, found by trying, never from a version number.
#pragma once

#include "base/error.h"

struct feature {
    const char *name;
    bool required;
    bool (*probe)(void);
    const char *if_missing; // the consequence and the cure
};

// In an order in which each makes sense only if the required ones before it hold. Ends with NULLs.
extern const struct feature features[];

bool features_require(GError **error);
bool features_have_multi_links(void);
bool features_can_write_code(void);
// returns.c: tries one in a child of its own.
bool features_returns_are_safe(void);

// A uprobe program that does nothing, for multi links or for perf events. -1 if it does not load.
int features_empty_program(bool multi);
