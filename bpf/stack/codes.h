// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Identifies Python's code objects, and sends their names while they are sure to be there.
#pragma once

#include "bpf/stack/record.h"
#include "include/python.h"

#define CODE_CACHE_SLOTS 16384
#define MOST_HASHED_PIECES 128 // the lines of some 5,000 statements

struct code {
    __u64 id;
    __u64 started;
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

// The mask only bounds the offset for the verifier: user space has checked it.
#define FIELD(type, head, size, offset) (*(const type *)((head) + ((offset) & ((size)-1))))

static __always_inline bool read_word(__u64 address, __u64 *word)
{
    return !bpf_probe_read_user(word, sizeof(*word), (void *)address);
}

// Turns the address of a string into that of its characters. Names are always compact strings.
static __always_inline bool find_text(struct code_reader *reader,
                                      const struct python_layout *layout, struct part *part)
{
    __u64 length = layout->string_state + sizeof(__u32);

    barrier_var(length);
    if (length > STRING_HEAD_BYTES ||
        bpf_probe_read_user(reader->head, length, (void *)part->address))
        return false;
    __u32 state = FIELD(__u32, reader->head, STRING_HEAD_BYTES, layout->string_state) >>
                  layout->string_kind_bit;
    length = FIELD(__u64, reader->head, STRING_HEAD_BYTES, layout->string_length) * (state & 7);
    part->format = state & 7;
    part->bytes = length < MAX_TEXT_BYTES ? length : MAX_TEXT_BYTES;
    part->address += state & 16 ? layout->ascii_data : layout->compact_data;
    return state & 8;
}

static __always_inline bool find_lines(const struct python_layout *layout, struct part *part)
{
    __u64 length;

    if (!read_word(part->address + layout->object_size, &length))
        return false;
    part->format = layout->line_format;
    part->bytes = length < MAX_LINES_BYTES ? length : MAX_LINES_BYTES;
    part->address += layout->bytes_data;
    return true;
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
__noinline int hash_part(struct code_reader *reader, const struct part *part)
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

__noinline int send_part(struct code_reader *reader, __u64 part)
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

static __always_inline bool code_read_head(struct code_reader *reader, const struct python *python,
                                           __u64 address)
{
    const struct python_layout *layout = &python->layout;
    __u64 length = layout->code_bytecode != ABSENT ? layout->code_bytecode : layout->code_lines + 8;
    __u64 dealloc;

    barrier_var(length);
    if (length > CODE_HEAD_BYTES || bpf_probe_read_user(reader->head, length, (void *)address))
        return false;
#define CODE_FIELD(type, name) FIELD(type, reader->head, CODE_HEAD_BYTES, layout->name)
    reader->parts[PART_NAME].address = CODE_FIELD(__u64, code_name);
    reader->parts[PART_FILE].address = CODE_FIELD(__u64, code_file);
    reader->parts[PART_LINES].address = CODE_FIELD(__u64, code_lines);
    reader->piece.first_line = CODE_FIELD(__u32, code_first_line);
    reader->code.started = layout->code_started != ABSENT ? CODE_FIELD(__u32, code_started) : 0;
    // Not by the type's address, since a program that embeds Python may have its own copy of it.
    return read_word(CODE_FIELD(__u64, object_type) + layout->type_dealloc, &dealloc) &&
           dealloc == python->code_dealloc;
}

// The slow path: fills `reader->code`, and sees to it that user space knows the code.
__noinline int code_read(struct code_reader *reader, const struct python *python, __u64 address)
{
    if (!reader || !python || !code_read_head(reader, python, address) ||
        !find_text(reader, &python->layout, &reader->parts[PART_NAME]) ||
        !find_text(reader, &python->layout, &reader->parts[PART_FILE]))
        return false;

    reader->code.id = mix(settings.seed, reader->piece.first_line);
    if (!hash_part(reader, &reader->parts[PART_NAME]) ||
        !hash_part(reader, &reader->parts[PART_FILE]))
        return false;
    // Python itself seldom reads a line table, so its page may be out. The names still serve.
    if (!find_lines(&python->layout, &reader->parts[PART_LINES]) ||
        !hash_part(reader, &reader->parts[PART_LINES]))
        reader->parts[PART_LINES] = (struct part){.format = LINES_UNREAD};
    reader->code.id = CODE_ID(mix(reader->code.id, 0));

    __u64 *slot = sent_slot(reader->code.id);
    if (!slot)
        return false;
    if (*slot == reader->code.id)
        return true;
    if (!send_part(reader, PART_NAME) || !send_part(reader, PART_FILE))
        return false;
    if (send_part(reader, PART_LINES))
        *slot = reader->code.id;
    return true;
}

// `epoch` is one in which no code of the process has been freed.
static __always_inline bool code_identify(struct code_reader *reader, const struct python *python,
                                          __u64 epoch, __u64 address, struct code *code)
{
    __u64 key = (epoch ^ address) * 0x9e3779b97f4a7c15ULL;
    __u32 index = (key >> 40) % CODE_CACHE_SLOTS;
    volatile struct cached_code *cached = bpf_map_lookup_elem(&code_cache, &index);
    if (!cached)
        return false;
    code->id = cached->code.id;
    code->started = cached->code.started;
    if ((cached->check ^ code->id ^ code->started) == key)
        return true;

    if (!code_read(reader, python, address))
        return false;
    *code = reader->code;
    cached->code.id = code->id;
    cached->code.started = code->started;
    cached->check = key ^ code->id ^ code->started;
    return true;
}
