// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What BPF needs to walk CPython's frames.
#pragma once

#include "codes.h"

#define FRAME_HEAD_BYTES 128
#define THREAD_HEAD_BYTES 256
#define CODE_HEAD_BYTES 256
#define STRING_HEAD_BYTES 64

// Offsets in bytes, unless they say otherwise.
struct python_layout {
    __u16 runtime_interpreters;
    __u16 interpreter_next, interpreter_threads;
    __u16 thread_next, thread_id, thread_frame;
    __u16 thread_base_frame; // one that runs nothing, and ends every chain
    __u16 cframe_frame;      // if it is there, `thread_frame` leads to one of these first
    __u16 frame_previous, frame_code;
    __u16 frame_instruction; // a pointer if there is `code_bytecode`; else a 32-bit index
    __u16 frame_is_entry;    // the outermost of those that one call of the evaluator runs
    __u16 frame_owner;       // or else a frame that the evaluator owns follows them
    __u16 frame_copy;        // which thread's copy of the bytecode it runs
    __u16 code_name, code_file, code_lines, code_first_line;
    __u16 code_bytecode, code_copies;
    __u16 code_started; // the index of the first instruction at which its frame is set up
    __u16 object_type, object_size;
    __u16 type_dealloc, type_size, type_members;
    __u16 bytes_data;
    __u16 string_length, string_state, ascii_data, compact_data;
    __u16 string_kind_bit; // in the state; the bits for compact and ASCII follow its three
    __u16 least_evaluator_owner;
    __u16 line_format;
    __u16 frame_bytes; // that hold all those fields
};

enum line_format {
    LINES_BY_STARTS,  // 3.9
    LINES_BY_LENGTHS, // 3.10
    LINES_WITH_COLUMNS,
    LINES_UNREAD,
};

// The interpreter in one process.
struct python {
    __u64 runtime; // its address; 0 if there is none that we can read
    __u64 code_dealloc;
    __u32 sees_deallocs; // else any code's address may have been reused since the last hit
    struct python_layout layout;
    __u16 padding[3];
};
