// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Walks the current thread's chain of Python frames, one call of the evaluator at a time.
#pragma once

#include "bpf/registers.h"
#include "bpf/stack/python_codes.h"

// From 3.11 a caller's frame lies just below its callee's, so one read gets several.
#define FRAMES_STRETCH_BYTES 1024
#define MAX_SEARCH_STEPS 8192             // interpreters and threads
#define MAX_PYTHON_STEPS (3 * MAX_FRAMES) // frames that are not recorded can form a loop too
#define EVALUATOR_FRAME_BYTES 8192
#define CODE_TAG_BITS 3ULL
#define COPIES_OFFSET 8 // of the entries in a code's array of copies

#define HINT_SLOTS 16384

// The states that searches have passed, by their threads' ids. Without them each of a thousand
// threads would search a list of a thousand.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, HINT_SLOTS);
    __type(key, __u32);
    __type(value, __u64);
} state_hints SEC(".maps");

struct python_walk {
    __u64 has_taken_hint;
    __u64 known_thread; // the state that served the thread's last walk
    __u64 thread;       // that serves this one, once it has been looked for
    __u64 frame;        // the next
    __u64 base_frame;
    __u64 epoch;
    __u64 sp; // of the evaluator
    __u64 added, steps;
    __u64 cut;
    __u64 used_known, is_misordered;
    __u64 interpreter, candidate; // of a search
    __u64 stretch_start, stretch_span;
    // After the stretch comes room for one frame that is not in it.
    __u8 stretch[FRAMES_STRETCH_BYTES + 2 * FRAME_HEAD_BYTES + 8];
    struct code_reader reader;
};

struct python_walker {
    struct python_walk *walk;
    const struct python *python;
    struct stack_record *record;
};

#define FRAME_FIELD(type, name) FIELD(type, head, FRAME_HEAD_BYTES, layout->name)

// The first bytes of the frame that is next, or null.
static __always_inline const __u8 *frame_head(struct python_walk *walk,
                                              const struct python_layout *layout)
{
    __u64 offset = walk->frame - walk->stretch_start;

    if (offset >= walk->stretch_span) {
        __u64 length = layout->frame_bytes % FRAME_HEAD_BYTES;
        bool is_alone =
            layout->code_bytecode == ABSENT || walk->frame - walk->sp < EVALUATOR_FRAME_BYTES;
        if (is_alone) {
            __u8 *head = walk->stretch + FRAMES_STRETCH_BYTES + FRAME_HEAD_BYTES;
            return bpf_probe_read_user(head, length, (void *)walk->frame) ? nullptr : head;
        }
        offset = walk->frame % PAGE_SIZE;
        barrier_var(offset);
        if (offset >= FRAMES_STRETCH_BYTES)
            offset = FRAMES_STRETCH_BYTES - 8;
        walk->stretch_span = 0;
        if (bpf_probe_read_user(walk->stretch, offset + length, (void *)(walk->frame - offset)))
            return nullptr;
        walk->stretch_start = walk->frame - offset;
        walk->stretch_span = offset + 1;
    }
    return walk->stretch + offset % FRAMES_STRETCH_BYTES;
}

static __always_inline void python_move_to(struct python_walk *walk, __u64 frame)
{
    walk->frame = frame == walk->base_frame ? 0 : frame;
}

// Null only to the verifier.
static __always_inline __u64 *state_hint(__u64 thread_id)
{
    __u32 index = (mix(0, thread_id) >> 32) % HINT_SLOTS;
    return bpf_map_lookup_elem(&state_hints, &index);
}

// Starts on the state at `walk->candidate` if it is this thread's and is running something, and
// moves the candidate on to the next.
GLOBAL int python_try_thread(struct python_walk *walk, const struct python *python)
{
    if (!walk || !python)
        return false;
    const struct python_layout *layout = &python->layout;
    __u8 *head = walk->reader.head;
    __u64 thread = walk->candidate, length = layout->thread_id + 8;

    walk->candidate = 0;
    barrier_var(length);
    if (length > THREAD_HEAD_BYTES || bpf_probe_read_user(head, length, (void *)thread))
        return false;
    walk->candidate = FIELD(__u64, head, THREAD_HEAD_BYTES, layout->thread_next);
    __u64 id = FIELD(__u64, head, THREAD_HEAD_BYTES, layout->thread_id);
    if (id != thread_pointer()) {
        __u64 *hint = state_hint(id);
        if (hint)
            *hint = thread;
        return false;
    }
    if (thread == walk->thread)
        return false;
    __u64 frame = FIELD(__u64, head, THREAD_HEAD_BYTES, layout->thread_frame);
    if (layout->cframe_frame != ABSENT && !read_word(frame + layout->cframe_frame, &frame))
        return false;
    walk->base_frame = layout->thread_base_frame != ABSENT
                           ? FIELD(__u64, head, THREAD_HEAD_BYTES, layout->thread_base_frame)
                           : 0;
    python_move_to(walk, frame);
    walk->thread = walk->frame ? thread : walk->thread;
    return walk->frame != 0;
}

static long search_step(__u32 step, struct python_walker *walker)
{
    struct python_walk *walk = walker->walk;
    const struct python_layout *layout = &walker->python->layout;
    __u64 interpreter = walk->interpreter;

    if (walk->candidate)
        return python_try_thread(walk, walker->python) != 0;
    return !interpreter ||
           !read_word(interpreter + layout->interpreter_threads, &walk->candidate) ||
           !read_word(interpreter + layout->interpreter_next, &walk->interpreter);
}

// A state that has been freed can keep its thread's id, but its neighbour no longer points back.
GLOBAL int python_take_hint(struct python_walk *walk, const struct python *python)
{
    __u64 *hint = state_hint(thread_pointer());
    if (!walk || !python || !hint)
        return 0;
    __u64 state = *hint, next_at = python->layout.thread_next, word;

    walk->has_taken_hint = true;
    if (state && read_word(state + next_at, &word) &&
        read_word(word + next_at - sizeof(word), &word) && word == state)
        walk->known_thread = state;
    return 0;
}

// By the thread's own id and not by the GIL, which a caller of malloc need not hold. A thread that
// has entered a subinterpreter has a further state there, and the newest interpreter comes first.
GLOBAL int python_find_thread(struct python_walk *walk, const struct python *python)
{
    if (!walk || !python)
        return false;
    struct python_walker walker = {walk, python, nullptr};
    bool is_first = !walk->thread;

    if (!walk->has_taken_hint)
        python_take_hint(walk, python);
    walk->candidate = walk->known_thread;
    if (is_first && walk->candidate && python_try_thread(walk, python))
        return walk->used_known = true;
    walk->candidate = walk->frame = 0;
    if (read_word(python->runtime + python->layout.runtime_interpreters, &walk->interpreter))
        bpf_loop(MAX_SEARCH_STEPS, search_step, &walker, 0);
    walk->known_thread = is_first ? walk->thread : 0;
    walk->is_misordered |= walk->used_known && walk->frame;
    return walk->frame != 0;
}

static __always_inline __s64 instruction_index(const __u8 *head, const struct python_layout *layout,
                                               __u64 code)
{
    if (layout->code_bytecode == ABSENT) {
        __s32 index = FRAME_FIELD(__s32, frame_instruction);
        return index < 0 ? 0 : index;
    }
    __u64 bytecode = code + layout->code_bytecode;
    __u64 copy = layout->frame_copy != ABSENT ? FRAME_FIELD(__u32, frame_copy) : 0;
    if (copy && (!read_word(code + layout->code_copies, &bytecode) ||
                 !read_word(bytecode + COPIES_OFFSET + copy * 8, &bytecode)))
        return UNKNOWN_INSTRUCTION;
    return (__s64)(FRAME_FIELD(__u64, frame_instruction) - bytecode) >> 1;
}

static __always_inline long python_fail(struct python_walk *walk, enum loss cut)
{
    walk->cut = cut;
    walk->frame = walk->known_thread = 0;
    return 1;
}

// Records one frame. Returns 1 after the last of those that its evaluator runs.
static long python_step(__u32 step, struct python_walker *walker)
{
    struct python_walk *walk = walker->walk;
    const struct python_layout *layout = &walker->python->layout;
    struct code code;

    if (!walk->frame)
        return 1;
    if (walk->steps++ >= MAX_PYTHON_STEPS)
        return python_fail(walk, LOSS_STACK_TOO_DEEP);
    const __u8 *head = frame_head(walk, layout);
    if (!head)
        return python_fail(walk, LOSS_STACK_PYTHON);
    python_move_to(walk, FRAME_FIELD(__u64, frame_previous));
    if (FRAME_FIELD(__u8, frame_owner) >= layout->least_evaluator_owner)
        return 1;

    __u64 address = FRAME_FIELD(__u64, frame_code) & ~CODE_TAG_BITS;
    if (!code_identify(&walk->reader, walker->python, walk->epoch, address, &code))
        return python_fail(walk, LOSS_STACK_PYTHON);
    __s64 index = instruction_index(head, layout, address);
    // As in a traceback, what a frame does while it is being set up belongs to its caller.
    if (index >= (__s64)code.started) {
        if (!record_add(walker->record,
                        code.id | (index < UNKNOWN_INSTRUCTION ? index : UNKNOWN_INSTRUCTION)))
            return python_fail(walk, LOSS_STACK_TOO_DEEP);
        walk->added++;
    }
    return layout->least_evaluator_owner == ABSENT &&
           (layout->frame_is_entry == ABSENT || FRAME_FIELD(__u8, frame_is_entry));
}

// Records the frames of one call of the evaluator. False if there are no more.
GLOBAL int python_run(struct python_walk *walk, const struct python *python,
                      struct stack_record *record)
{
    if (!walk || !python || !record || walk->cut)
        return false;
    struct python_walker walker = {walk, python, record};

    if (!walk->frame && !python_find_thread(walk, python))
        return false;
    bpf_loop(2 * MAX_FRAMES, python_step, &walker, 0);
    return walk->frame != 0;
}

static __always_inline void python_start(struct python_walk *walk)
{
    walk->thread = walk->frame = walk->added = walk->steps = walk->stretch_span = 0;
    walk->used_known = walk->is_misordered = false;
    walk->cut = LOSS_NONE;
}
