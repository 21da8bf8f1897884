// Every output of censuses.
#pragma once

#include "profile/census.h"

#include <stdio.h>

struct census_report {
    GPtrArray *censuses;
    double seconds;
    int64_t timestamp_us; // of its end, since the epoch
    unsigned top;         // at most so many types, holders and rows of waste; 0 if unset
};

void view_census_text(FILE *out, const struct census_report *report);
void view_census_json(FILE *out, const struct census_report *report);
void view_census_csv(FILE *out, const struct census_report *report);

// Appends the whole text for one process, with at most `top` rows of each ranking. Narrow widths
// get fewer columns.
void lines_census(GPtrArray *lines, const Census *census, int width, unsigned top);
// "app._CACHE (dict, 291k entries)", and after a comparison "..., +4.8k/s)". Free with g_free.
char *words_holder(const Census *census, const struct census_row *holder);

// How many rows of a table to show.
static inline unsigned census_shown(const Census *census, enum census_table table, unsigned top)
{
    unsigned all = census->tables[table] ? census->tables[table]->len : 0;
    return top && table >= TABLE_TYPES && table <= TABLE_WASTE ? MIN(top, all) : all;
}
