// Names come from targets, which choose their own bytes.
#pragma once

#include <glib.h>

// Valid UTF-8 in which control and direction characters are spelt out as \xNN. Free with g_free.
char *text_printable(const char *text);

// The same, as a name: a shared string that can be compared by address. Null stays null. This one
// lives for ever, so it is not for what a long run meets without end.
const char *text_name(const char *text);
// A name that lives until each hold on it has been released.
const char *text_hold(const char *text);
void text_release(const void *name);
// Holds `text` in place of the name that was held there.
void text_replace(const char **held, const char *text);

// A set of names, which it holds until it is freed.
GHashTable *text_keeper_new(void);
const char *text_keep(GHashTable *keeper, const char *text);

// For tables of strings that a target chooses, which could all collide under g_str_hash().
unsigned text_hash(const void *text);

// Cuts or pads to `width` terminal columns, on the right, or on the left if `width` is negative.
char *text_fit(const char *text, int width);

int text_width(const char *text);
