// What a process's sites add up to: whether it grows, when it will be full, and how its live heap
// squares with its RSS.
#pragma once

#include "profile/profile.h"

// The message of a notice by which some or all of its blocks go unseen, or null.
const char *process_live_caveat(const struct process *process);

// Gives a verdict to its stacks and its total. It grows if any stack does.
void process_judge(struct process *process);
// Sets the time to its limit, if it is on its way there.
void process_foresee(struct process *process, const Profile *profile);
// Both, for each.
void profile_judge(Profile *profile);

// In bytes a minute: rss = growing + others + unexplained.
struct growth {
    struct amount rss;     // anonymous
    struct amount growing; // the stacks that were judged so
    struct amount others;
    struct amount unexplained;
};

// False if there is no history to tell it from, or a filter hides some of the heap.
bool process_growth(const struct process *process, const Profile *profile, struct growth *growth);

// Anonymous RSS against the live heap, in bytes: rss = live - untouched + kept + rest.
struct residence {
    double rss, file_rss;
    double untouched; // the least that is requested but not resident
    double kept;      // the most that was freed in our sight and is resident still
    double rest;
};

// False if it has ended, or some of the heap is hidden.
bool process_residence(const struct process *process, const Profile *profile,
                       struct residence *residence);
