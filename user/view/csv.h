// Cells of CSV. Each writes the comma before it.
#pragma once

#include <stdbool.h>
#include <stdio.h>

// NULL gives an empty cell.
void csv_put_text(FILE *out, const char *text);
void csv_put_number(FILE *out, bool is_known, double number);
