// Censuses with holders, taken on a thread of their own so that a run goes on meanwhile.
#pragma once

#include "profile/census.h"

struct survey_limits {
    int64_t time;     // for all the processes together
    uint64_t objects; // in any one, which bounds our own memory
};

struct finding {
    int pid;
    Census *census; // or null
    char *failure;  // and then the reason
};

typedef struct survey Survey;

// Of these pids (ints), one after another.
Survey *survey_start(const GArray *pids, struct survey_limits limits);
// Readable once it is over.
int survey_fd(const Survey *survey);
bool survey_is_over(const Survey *survey);
// Gives up on those that are not done. The struct findings last as long as the survey.
const GArray *survey_end(Survey *survey);
void survey_free(Survey *survey);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Survey, survey_free)
