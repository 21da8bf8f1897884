// The groups that options_parse() puts together. Each parser's input is the struct options.
#pragma once

#include "cli/commands.h"
#include "cli/options.h"

// options_target.c
extern const struct argp target_group, saved_target_group;
// options_output.c
extern const struct argp output_group, plain_output_group;
// options_tracing.c
extern const struct argp tracing_group;
// options_rows.c
extern const struct argp order_group, weight_group, row_group;
// options_frames.c
extern const struct argp filter_group, frame_group;

// `text`, unless it is empty.
const char *options_not_empty(struct argp_state *state, const char *option, const char *text);
