// One page that holds a whole result, and needs no other file and no network.
#pragma once

#include "profile/weight.h"

#include <stdio.h>

// Profiles have been arranged. One that comes with censuses gives only the period.
struct page {
    const Profile *profile;
    const Profile *base;                       // what the profile is compared with, or null
    const GPtrArray *censuses, *base_censuses; // or null
    enum weight weight;                        // to show first, if it was measured
};

void view_page(FILE *out, const struct page *page);

// page_data.c: what the page's scripts draw, as JSON in which there is no "<".
void page_write_data(FILE *out, const struct page *page);
