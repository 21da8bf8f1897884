// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Unwind tables as BPF reads them, and the stacks that it sends back.
#pragma once

#include <linux/types.h>

#define MAX_NATIVE_FRAMES 128
#define MAX_FRAMES 256 // with an interpreter's
#define MAX_FILES 16384
#define ROWS_PER_CHUNK 160 // a chunk and its hash header fit a 2 KiB slab object
#define MAX_ROWS_LOG2 24

enum rule_kind {
    RULE_NONE,      // nothing is known about this address
    RULE_ROOT,      // the outermost frame of a thread
    RULE_SP,        // CFA = sp + cfa_offset
    RULE_FP,        // CFA = fp + cfa_offset
    RULE_SP_LOADED, // CFA = *(sp + cfa_offset) + 8: hand-written assembly
    RULE_FP_LOADED, // CFA = *(fp + cfa_offset): a realigned stack
    RULE_SIGNAL,    // the kernel's signal frame is at sp
};

enum rule_flag {
    RULE_FP_SAVED = 1 << 0,    // the caller's fp is at CFA + fp_offset
    RULE_FP_AT_FP = 1 << 1,    // the caller's fp is at fp + fp_offset
    RULE_FP_LOST = 1 << 2,     // the caller's fp is somewhere that we do not follow
    RULE_ALLOCATOR = 1 << 3,   // set by BPF: this frame is an allocator's own
    RULE_INTERPRETER = 1 << 4, // an interpreter's own code, for which its frames stand
    RULE_EVALUATOR = 1 << 5,   // the loop that runs those frames
    RULE_COROUTINE = 1 << 6, // switches stacks: beyond the interpreter's last frame lies another's
    RULE_GUESSED = 1 << 7,   // set by BPF: generated code, which is taken to keep a frame pointer
};

// How to get from a frame to its caller's. The return address is just below the CFA.
struct unwind_rule {
    __s32 cfa_offset;
    __s16 fp_offset;
    __u8 kind;
    __u8 flags;
};

// The rule from this file offset up to the next row's.
struct unwind_row {
    __u32 offset;
    struct unwind_rule rule;
};

struct unwind_chunk {
    struct unwind_row rows[ROWS_PER_CHUNK];
};

// Names a chunk by its index, or an address by its file offset.
struct file_place {
    __u32 file;
    __u32 at;
};

// Keyed by the address of the inode, which is unique while user space holds the file open.
struct file_record {
    __u32 id;
    __u32 rows;
    __u32 rule_flags; // added to every rule of the file
};

// A frame is a file and an offset, so that it can be named after the process has gone. The offset
// lies inside the call instruction, not after it.
#define FRAME(file, offset) ((__u64)(file) << 32 | (__u32)(offset))
#define FRAME_FILE(frame) ((__u32)((frame) >> 32))
#define FRAME_OFFSET(frame) ((__u32)(frame))

// Generated code has no file, so its frame is an address in one process.
#define FRAME_JIT_BIT (1ULL << 62)
#define FRAME_IS_JIT(frame) ((frame) >> 62 == 1)
#define FRAME_ADDRESS(frame) ((frame) & ~FRAME_JIT_BIT)

// Sent once for each new stack, cut off after `depth` frames.
struct stack_record {
    __u64 id;
    __u32 depth;
    __u32 cut; // enum loss
    __u64 frames[MAX_FRAMES];
};

static_assert(sizeof(struct unwind_rule) == sizeof(__u64), "rules are cached as one word");
static_assert(sizeof(struct unwind_row) == 12, "rows are packed");
