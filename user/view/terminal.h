// The full screen, through ncurses. It uses no colour, only reversed and bold text.
#pragma once

#include "view/top.h"

// False if the terminal cannot do it.
bool terminal_is_capable(void);
// False while we are a job in the background.
bool terminal_is_ours(void);
// Gives the terminal back, for good or until the next draw.
void terminal_release(void);
void terminal_resize(void);

// The first takes over the screen.
void terminal_draw(struct top *top);
// The next key that has been pressed, as top_press() takes it; 0 if there is none.
int terminal_key(void);
