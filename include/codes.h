// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An interpreter's frames in a stack, and what BPF sends back about their code.
#pragma once

#include <linux/types.h>

#define ABSENT 0xffff // a field that a version lacks
#define PIECE_BYTES 512

// A frame is a code's id, which is a hash of what it says, and an instruction's index. Ruby's has
// the line instead.
#define INSTRUCTION_BITS 19
#define UNKNOWN_INSTRUCTION ((1U << INSTRUCTION_BITS) - 1)
#define CODE_ID(hash) (((hash) | 1ULL << 63) & ~(__u64)UNKNOWN_INSTRUCTION)
#define FRAME_RUBY_BIT (1ULL << 62)
#define FRAME_IS_CODE(frame) ((frame) >> 63)
#define FRAME_IS_RUBY(frame) ((frame) >> 62 == 3)
#define FRAME_INSTRUCTION(frame) ((__u32)(frame) & UNKNOWN_INSTRUCTION)

enum code_part {
    PART_NAME,
    PART_FILE,
    PART_LINES, // Python's
    PART_OWNER, // Ruby's: the name of the method's class or module
    PART_COUNT,
};

#define MAX_TEXT_BYTES (16 << 10)
#define MAX_LINES_BYTES (1 << 20)

// Sent in order for each new code, and cut off after the last byte that it holds.
struct code_piece {
    __u64 code;
    __u32 offset; // in the part
    __u32 length; // of the part
    __u32 first_line;
    __u16 part;
    // In Python, the bytes for each character, or enum line_format. In Ruby, the upper half of the
    // frame's kind for a name, and whether an owner is a singleton.
    __u16 format;
    __u64 words[PIECE_BYTES / 8];
};
