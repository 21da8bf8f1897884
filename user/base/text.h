// Names come from targets, which choose their own bytes.
#pragma once

// Valid UTF-8 in which control and direction characters are spelt out as \xNN. Free with g_free.
char *text_printable(const char *text);

// The same, as a string that lives for ever and can be compared by address. NULL stays NULL.
const char *text_name(const char *text);

// Cuts or pads to `width` terminal columns, on the right, or on the left if `width` is negative.
char *text_fit(const char *text, int width);

int text_width(const char *text);
