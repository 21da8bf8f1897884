// The phrases that the views share. Free each string with g_free.
#pragma once

#include "base/units.h"
#include "profile/profile.h"

// "~" marks an estimate.
struct figure words_count(struct amount calls);
struct figure words_bytes(struct amount bytes);
// "1 block", "~4.0k blocks"
struct figure words_blocks(struct amount blocks);
// In full where it is exact.
struct figure words_calls(struct amount calls);
// "280k..350k", or nothing for an exact figure.
struct figure words_interval(struct amount calls);

// The names of these LAYER_BITs, as a vector. Free with g_free alone.
const char **words_layers(uint32_t layers);
// "gunicorn (3)", or the container's name in a group by container.
char *words_name(const struct process *process, enum group group);
// "py3.11", "jemalloc", "not covered"
const char *words_runtime(const struct process *process);
// "lost 0", or "lost 12 stack_too_deep, 3 ..."
char *words_losses(const struct amount lost[LOSS_COUNT]);
// "budget 2%" or "exact"
char *words_method(const Profile *profile);
// "exact", "estimated from windows" or "by the sampler"
const char *words_source(const struct process *process);
// "+288M", "-1.5K", "0"
struct figure words_change(double bytes);
// "250 ms", "30 s", "3 min", "5 h", "12 days"
struct figure words_time(double seconds);
// "2027-01-02T12:41:07.250000Z"
char *words_timestamp(int64_t timestamp_us);
// In the format of g_date_time_format().
char *words_local_time(int64_t timestamp_us, const char *format);
// Whether the terminal can show more than ASCII.
bool words_can_draw(void);
