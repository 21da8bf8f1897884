// Our own part of the format, to and from the profile model.
#pragma once

#include "pprof/arena.h"
#include "pprof/pprof.h"

#include <user/pprof/profile.pb-c.h>

#define RECORD_VERSION 1
#define LAST_TIMESTAMP_US 9000000000000000LL // fits in nanoseconds too

// Makes room for so many elements in a repeated field, and is the first. They are not counted yet.
#define RESERVE(arena, message, field, count)                                                      \
    ((message)->field = arena_take(arena, (count) * sizeof(*(message)->field)))
#define APPEND(message, field, element) ((message)->field[(message)->n_##field++] = (element))
// A message in the arena, such as NEW(arena, pb__row).
#define NEW(arena, type) message_new(arena, &type##__descriptor)

static inline void *message_new(Arena *arena, const ProtobufCMessageDescriptor *type)
{
    void *message = arena_take(arena, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

// record_write.c. The messages borrow from the model.
Pb__Record *record_of(Arena *arena, const struct saved *saved);
Pb__Row *record_of_row(Arena *arena, const struct row *row);

// record_read.c. Figures that no run can give are brought within bounds. Names that a later release
// has added get a notice.
void record_read(const Pb__Record *record, Loaded *loaded);
// Adds a size or a stack to a process's rows.
struct row *record_read_row(const Pb__Row *message, uint64_t key, GHashTable *rows,
                            Profile *profile);
enum layer record_layer(const char *name, Profile *profile);
enum loss record_loss(const char *name, Profile *profile);
enum frame_kind record_frame_kind(const char *name, Profile *profile);
