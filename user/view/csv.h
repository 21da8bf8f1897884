// Cells of CSV. Each writes the comma before it.
#pragma once

#include "profile/profile.h"

#include <stdio.h>

// Null gives an empty cell.
void csv_put_text(FILE *out, const char *text);
void csv_put_number(FILE *out, bool is_known, double number);
// Three cells: the value and its interval, or for null nothing.
void csv_put_amount(FILE *out, const struct amount *amount);
void csv_put_layers(FILE *out, uint32_t layers);
// The two cells of losses and notices, which stand on each of a process's lines. Free with g_free.
char *csv_caveats(const Profile *profile, const struct process *process);
