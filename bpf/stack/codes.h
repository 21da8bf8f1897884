// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Identifies an interpreter's pieces of code, and sends their names while they are sure to be
// there.
#pragma once

#include "bpf/stack/record.h"
#include "include/interpreters.h"

#define CODE_CACHE_SLOTS 16384
#define MOST_HASHED_PIECES 128 // the lines of some 5,000 statements

struct code {
    __u64 id;
    __u64 started; // Python's `code_started`
};

// Lock-free, like the cache of rules.
struct cached_code {
    __u64 check;
    struct code code;
    __u64 padding;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE); // for the alignment
    __uint(max_entries, CODE_CACHE_SLOTS);
    __type(key, __u32);
    __type(value, struct cached_code);
} code_cache SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4 << 20);
} code_ring SEC(".maps");

// Changed by user space when it wants every code again.
__u64 code_era;

struct part {
    __u64 address;
    __u32 bytes;
    __u32 format;
};

struct code_reader {
    struct code code;
    __u64 failed;
    struct part parts[PART_COUNT];
    struct part part; // that is being read
    __u8 head[CODE_HEAD_BYTES + 8];
    struct code_piece piece;
};

static __always_inline bool read_word(__u64 address, __u64 *word)
{
    return !bpf_probe_read_user(word, sizeof(*word), (void *)address);
}

// Reads the part's piece into `reader->piece`, and gives its length.
static __always_inline __u64 read_piece(struct code_reader *reader, __u32 index)
{
    struct code_piece *piece = &reader->piece;

    piece->offset = index * PIECE_BYTES;
    __u64 length = reader->part.bytes - piece->offset;
    barrier_var(length);
    if (length > PIECE_BYTES)
        length = PIECE_BYTES;
    piece->words[length / 8 % (PIECE_BYTES / 8)] = 0;
    reader->failed =
        bpf_probe_read_user(piece->words, length, (void *)(reader->part.address + piece->offset));
    return length;
}

static long hash_piece(__u32 index, struct code_reader **reading)
{
    struct code_reader *reader = *reading;
    __u64 words = (read_piece(reader, index) + 7) / 8, hash = reader->code.id;

    for (__u64 i = 0; i < words && i < PIECE_BYTES / 8; i++)
        hash = mix(hash, reader->piece.words[i]);
    reader->code.id = hash;
    return reader->failed != 0;
}

// False if it cannot be read.
GLOBAL int hash_part(struct code_reader *reader, const struct part *part)
{
    if (!reader || !part)
        return false;
    struct code_reader *reading = reader;
    __u32 pieces = part->bytes / PIECE_BYTES + 1;

    reader->part = *part;
    reader->code.id = mix(reader->code.id, part->bytes);
    bpf_loop(pieces < MOST_HASHED_PIECES ? pieces : MOST_HASHED_PIECES, hash_piece, &reading, 0);
    return !reader->failed;
}

static long send_piece(__u32 index, struct code_reader **reading)
{
    struct code_reader *reader = *reading;
    __u64 size = __builtin_offsetof(struct code_piece, words) + read_piece(reader, index);

    reader->failed =
        reader->failed || !ring_send(&code_ring, &reader->piece, size, sizeof(reader->piece));
    return reader->failed != 0;
}

GLOBAL int send_part(struct code_reader *reader, __u64 part)
{
    if (!reader || part >= PART_COUNT)
        return false;
    struct code_reader *reading = reader;

    reader->part = reader->parts[part];
    reader->piece.code = reader->code.id;
    reader->piece.part = part;
    reader->piece.length = reader->part.bytes;
    reader->piece.format = reader->part.format;
    bpf_loop(reader->part.bytes / PIECE_BYTES + 1, send_piece, &reading, 0);
    return !reader->failed;
}

// `key` must change whenever the code may have. Null only to the verifier.
static __always_inline volatile struct cached_code *code_slot(__u64 key)
{
    __u32 index = (key >> 40) % CODE_CACHE_SLOTS;
    return bpf_map_lookup_elem(&code_cache, &index);
}

static __always_inline bool code_recall(const volatile struct cached_code *cached, __u64 key,
                                        struct code *code)
{
    code->id = cached->code.id;
    code->started = cached->code.started;
    return (cached->check ^ code->id ^ code->started) == key;
}

static __always_inline void code_remember(volatile struct cached_code *cached, __u64 key,
                                          const struct code *code)
{
    cached->code.id = code->id;
    cached->code.started = code->started;
    cached->check = key ^ code->id ^ code->started;
}

// Finishes the id, with `language` as its FRAME_RUBY_BIT, and sees to it that user space has the
// name and the file, and `last` if it can.
static __always_inline bool code_publish(struct code_reader *reader, __u64 language,
                                         enum code_part last)
{
    reader->code.id = CODE_ID(mix(reader->code.id, 0) & ~FRAME_RUBY_BIT) | language;

    __u64 *slot = sent_slot(reader->code.id);
    if (!slot)
        return false;
    if (*slot == reader->code.id)
        return true;
    if (!send_part(reader, PART_NAME) || !send_part(reader, PART_FILE))
        return false;
    if (send_part(reader, last))
        *slot = reader->code.id;
    return true;
}
