// What the full screen of `top` shows and how keys change it, apart from any terminal.
#pragma once

#include "profile/census.h"
#include "profile/history.h"
#include "profile/locations.h"
#include "view/lines.h"

// Other keys are their Unicode characters.
enum top_key {
    TOP_KEY_UP = -1,
    TOP_KEY_DOWN = -2,
    TOP_KEY_PAGE_UP = -3,
    TOP_KEY_PAGE_DOWN = -4,
    TOP_KEY_HOME = -5,
    TOP_KEY_END = -6,
    TOP_KEY_ENTER = '\n',
    TOP_KEY_ESCAPE = 27,
    TOP_KEY_ERASE = 127,
};

enum line_style {
    STYLE_PLAIN,
    STYLE_HEADING,
    STYLE_SELECTED,
};

struct top {
    enum group group;
    enum sort sort;
    enum sort row_sort; // of an opened process: by bytes or calls
    enum by by;         // the rows of an opened process
    unsigned most_rows; // 0 for all
    GString *filter;
    const char *status; // a last word for the bottom of the screen, or null; borrowed

    History *history;
    Profile *period;        // the one on show
    Profile *pending;       // the latest, while paused
    Profile *rows;          // the period, arranged and filtered
    struct process *opened; // the totals of the selected row, while it is open

    // The objects of one process, which the caller reads and lends. Both are null until then.
    int objects_pid; // 0 while they are not on show
    const Census *census;
    const char *census_failure;

    uint64_t selected;         // a group key
    const char *selected_name; // held, or its address could become another group's key
    bool has_selection;        // until the user chooses, the first row is selected
    int first_row, scroll, page;
    bool shows_touches; // in the place of the opened row's calls
    bool wants_saving;  // for the caller to do, and to clear
    bool is_paused, is_filtering, shows_help;
};

// top.c
void top_init(struct top *top, enum group group, enum sort sort, unsigned most_rows);
void top_clear(struct top *top);
// Takes the profile.
void top_update(struct top *top, Profile *period);
// False to quit.
bool top_press(struct top *top, int key);
int top_selected_index(const struct top *top);
// All that it has counted, for saving.
Profile *top_totals(const struct top *top);
// The pids, as ints, whose stacks are wanted.
GArray *top_focus(const struct top *top);

// top_layout.c: exactly `height` lines, and in `styles` an enum line_style for each.
GPtrArray *top_layout(struct top *top, int width, int height, GByteArray *styles);
