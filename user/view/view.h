// Every output of a profile that has been arranged.
#pragma once

#include "profile/locations.h"
#include "profile/weight.h"

#include <stdio.h>

enum subject {
    SUBJECT_PROCESSES,
    SUBJECT_SIZES,
    SUBJECT_STACKS,
    SUBJECT_TYPES, // of profile_of_types(), for changes and folded stacks alone
};

struct view {
    enum subject subject;
    enum sort sort;
    enum by by; // of SUBJECT_STACKS
    bool cumulative;
    unsigned top;        // at most so many rows of each process, or else processes; 0 if unset
    bool is_first;       // of a series, or the only one
    enum weight weight;  // of folded stacks, and the order of changes
    const Profile *base; // what it is compared with, arranged alike; or null
};

void view_text(FILE *out, const Profile *profile, const struct view *view);
void view_json(FILE *out, const Profile *profile, const struct view *view);
void view_csv(FILE *out, const Profile *profile, const struct view *view);
void view_folded(FILE *out, const Profile *profile, const struct view *view);

// The changes since the view's base. With none, the text is a table of whatever was measured.
void view_changes_text(FILE *out, const Profile *profile, const struct view *view);
void view_changes_json(FILE *out, const Profile *profile, const struct view *view);
void view_changes_csv(FILE *out, const Profile *profile, const struct view *view);

// How many of the processes, and how many of so many stacks, a machine format lists.
static inline unsigned view_process_count(const struct view *view, const Profile *profile)
{
    unsigned all = profile->processes->len;
    return view->top && view->subject != SUBJECT_STACKS ? MIN(view->top, all) : all;
}

static inline unsigned view_stack_count(const struct view *view, unsigned all)
{
    return view->top ? MIN(view->top, all) : all;
}
