// The tables that plain text and the full screen share. Each appends strings to `lines`.
#pragma once

#include "base/units.h"
#include "profile/arrange.h"

#include <stdio.h>

GPtrArray *lines_new(void);
void lines_add(GPtrArray *lines, const char *format, ...) G_GNUC_PRINTF(2, 3);
void lines_add_blank(GPtrArray *lines);
void lines_print(FILE *out, const GPtrArray *lines);
// Breaks the text at spaces. Further lines are indented by `indent`, and past `most` are left out.
void lines_wrap(GPtrArray *lines, const char *text, int width, int indent, int most);

// table.c: a heading, then a line for each of `count` processes. Narrow widths get fewer columns.
void lines_processes(GPtrArray *lines, const Profile *profile, int width, unsigned first,
                     unsigned count);
// "12:41:07   3 processes   budget 2%   lost 0"
char *lines_summary(const Profile *profile);

// stack_lines.c: the figures, and beside them in `room` columns the frames from `first` on, in at
// most so many lines.
void lines_stack(GPtrArray *lines, const char *figures, const struct backtrace *backtrace,
                 unsigned first, int room, int most);
void lines_code(GPtrArray *lines, const char *figures, const char *text, int room);

// lines.c
// "gunicorn  pid 12  in web  glibc, pymalloc  RSS 171M"
void lines_heading(GPtrArray *lines, const struct process *process, enum group group);
// "64..127", "128K..256K"
struct figure lines_size_range(const struct row *row);
// In at most `height` lines, which is 3 or more.
void lines_sizes(GPtrArray *lines, const struct process *process, bool by_class, int width,
                 unsigned height);
void lines_left_out(GPtrArray *lines, const struct process *process);
void lines_notices(GPtrArray *lines, const GArray *notices, const char *prefix, int width);
