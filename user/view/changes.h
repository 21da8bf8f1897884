// What the text, JSON and CSV of changes share.
#pragma once

#include "profile/difference.h"
#include "view/view.h"

// The struct changes that the view is about; none for SUBJECT_PROCESSES.
static inline GArray *changes_of(const struct pair *pair, const struct view *view)
{
    if (view->subject == SUBJECT_PROCESSES)
        return g_array_new(false, false, sizeof(struct change));
    if (view->subject == SUBJECT_SIZES)
        return pair_sizes(pair, view->weight);
    return pair_code(pair, view->by, view->cumulative, view->weight);
}

static inline const struct process *pair_process(const struct pair *pair)
{
    g_assert(pair->now || pair->base);
    return pair->now ? pair->now : pair->base;
}

static inline unsigned changes_pair_count(const struct view *view, const GArray *pairs)
{
    return view->subject < SUBJECT_STACKS ? view_stack_count(view, pairs->len) : pairs->len;
}
