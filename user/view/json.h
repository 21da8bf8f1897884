// The parts that every JSON document has.
#pragma once

#include "profile/census.h"
#include "profile/locations.h"

#include <jansson.h>

#define JSON_FLAGS (JSON_COMPACT | JSON_REAL_PRECISION(9))
#define FIGURE_BIT(figure) (1ULL << (figure))
#define ALL_FIGURES UINT64_MAX

// The version, the duration and the timestamp.
json_t *json_of_period(double seconds, int64_t timestamp_us);
// Who it is, what it runs and how large it is.
json_t *json_of_process(const struct process *process, enum group group);
json_t *json_of_notices(const GArray *all);
json_t *json_of_losses(const struct amount lost[LOSS_COUNT], bool with_zeros);
json_t *json_of_layers(uint32_t layers);
json_t *json_of_frame(const struct frame *frame);
// Its names and layers.
json_t *json_of_location(const struct location *location);
// Its names, and those of the `figures`, as FIGURE_BITs, that were measured.
json_t *json_of_census_row(const struct census_row *row, uint64_t figures);
// To three decimals.
json_t *json_of_real(double value);
json_t *json_of_whole(double value);
// Takes the value. Null leaves the name out.
static inline void json_put(json_t *object, const char *name, json_t *value)
{
    json_object_set_new(object, name, value);
}

// With NAME_interval, if it is an estimate.
void json_put_amount(json_t *object, const char *name, struct amount amount);
void json_put_interval(json_t *object, const char *name, double low, double high);

// Writes and frees a whole document, on one line.
void json_write_document(FILE *out, json_t *document);
// Writes and frees an object, without its closing brace, so that more can follow.
void json_open_object(FILE *out, json_t *object);
// Adds a stack to an open object. `encoded` starts empty and gains a string for each frame, which
// it must free with free().
void json_write_frames(FILE *out, const struct backtrace *backtrace, GHashTable *encoded);
