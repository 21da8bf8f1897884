// Every output of rankings and accounts.
#pragma once

#include "profile/cause.h"

#include <stdio.h>

struct ranking {
    GArray *standings; // in order
    double seconds;
    int64_t timestamp_us; // of its end, since the epoch
};

struct triage_view {
    unsigned top;  // at most so many rows in each list; 0 if unset
    bool is_first; // in its file
};

void view_ranking_text(FILE *out, const struct ranking *ranking, struct triage_view view);
void view_ranking_json(FILE *out, const struct ranking *ranking, struct triage_view view);
void view_ranking_csv(FILE *out, const struct ranking *ranking, struct triage_view view);
void view_account_text(FILE *out, const Account *account, struct triage_view view);
void view_account_json(FILE *out, const Account *account, struct triage_view view);
void view_account_csv(FILE *out, const Account *account, struct triage_view view);

// triage_words.c. Free each string with g_free.
extern const char *const occasion_names[];
// One sentence.
char *words_cause(const Account *account);
// "/dev/shm/spool, written by dd (pid 15940, exited)"
char *words_spool(const struct spool *spool);
// "yes", "no" or "partly"; null if it is not known.
const char *words_reclaimable(const struct charge *charge, enum kind kind);

static inline unsigned triage_shown(unsigned top, unsigned all)
{
    return top ? MIN(top, all) : all;
}
