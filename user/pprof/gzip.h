// The compression around a profile.
#pragma once

#include "base/error.h"

#include <protobuf-c/protobuf-c.h>
#include <stdio.h>

typedef struct gzip Gzip;

Gzip *gzip_begin(FILE *out);
// Messages of one type that follow each other read as one.
void gzip_add(Gzip *gzip, const ProtobufCMessage *message);
// Frees it, and gives the size before compression.
size_t gzip_end(Gzip *gzip);

// All of a file, compressed or not, that starts as a profile does. "-" is standard input.
GByteArray *gzip_read(const char *path, GError **error);
