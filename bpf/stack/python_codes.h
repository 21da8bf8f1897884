// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Finds the name, file and table of lines in one of Python's code objects.
#pragma once

#include "bpf/stack/codes.h"

// The mask only bounds the offset for the verifier: user space has checked it.
#define FIELD(type, head, size, offset) (*(const type *)((head) + ((offset) & ((size) - 1))))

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
GLOBAL int code_read(struct code_reader *reader, const struct python *python, __u64 address)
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
    return code_publish(reader, 0, PART_LINES);
}

// `epoch` is one in which no code of the process has been freed.
static __always_inline bool code_identify(struct code_reader *reader, const struct python *python,
                                          __u64 epoch, __u64 address, struct code *code)
{
    __u64 key = (epoch ^ address) * 0x9e3779b97f4a7c15ULL;
    volatile struct cached_code *cached = code_slot(key);

    if (!cached)
        return false;
    if (code_recall(cached, key, code))
        return true;
    if (!code_read(reader, python, address))
        return false;
    *code = reader->code;
    code_remember(cached, key, code);
    return true;
}
