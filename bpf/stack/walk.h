// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Walks a user stack, and merges interpreters' frames with the native ones in call order.
#pragma once

#include "bpf/stack/native.h"
#include "bpf/stack/python.h"
#include "bpf/stack/ruby.h"

#define MAX_STEPS 2048 // an interpreter's own frames take no room in the record
// Most threads have no Python state, and it takes a search to learn that.
#define CUTS_BETWEEN_SEARCHES 64

struct walk {
    __u64 image;
    __u32 process;
    __u32 seen_flags;   // of all frames' rules
    __u32 folded_flags; // frames with any of these are left out
    __u32 native_frames;
    __u32 fruitless_cuts;
    __u32 hidden_file; // whose frames are left out, or 0
    struct {
        __u64 pc, sp, fp, fp_place;
    } first;
    struct native_walk native;
    struct python_walk python;
    struct ruby_walk ruby;
    struct stack_record record;
};

struct walker {
    struct walk *walk;
    const struct interpreters *interpreters;
};

// Records the frame at `walk->native.pc` and moves to its caller. Returns 1 at the end of the walk.
static long walk_step(__u32 step, struct walker *walker)
{
    struct walk *walk = walker->walk;
    struct native_walk *native = &walk->native;
    struct stack_record *record = &walk->record;
    const struct ruby *ruby = &walker->interpreters->ruby;

    record->cut = step < MAX_STEPS ? locate(walk->process, walk->image, native->pc, &native->at)
                                   : LOSS_STACK_TOO_DEEP;
    if (ruby->vm)
        record->cut = ruby_correct_rule(native, ruby, record->cut);
    if (record->cut)
        return 1;
    __u32 flags = native->at.rule.flags;
    walk->seen_flags |= flags;
    if (flags & (RULE_EVALUATOR | RULE_COROUTINE | RULE_GUESSED)) {
        const struct python *python = &walker->interpreters->python;

        walk->python.sp = native->sp;
        if (flags & RULE_GUESSED) {
            walk->ruby.may_lag = false;
            if (!(flags & walk->folded_flags)) // the address means other code in another process
                record->id = mix(record->id, walk->process);
        } else if (ruby_has_code(ruby, native->pc)) {
            ruby_run(&walk->ruby, &walk->python.reader, ruby, record);
        } else if ((flags & RULE_EVALUATOR) && python->runtime) {
            python_run(&walk->python, python, record);
        } else if (walk->python.thread && !walk->python.frame) {
            return 1;
        }
    }
    if (!(flags & walk->folded_flags) && FRAME_FILE(native->at.frame) != walk->hidden_file &&
        (walk->native_frames++ >= MAX_NATIVE_FRAMES || !record_add(record, native->at.frame))) {
        record->cut = LOSS_STACK_TOO_DEEP;
        return 1;
    }
    if (native->at.rule.kind == RULE_ROOT)
        return 1;
    record->cut = native_leave_frame(native);
    return record->cut != LOSS_NONE;
}

static __always_inline void walk_start(struct walk *walk, const struct process_state *state,
                                       const struct registers *registers)
{
    walk->image = state->image;
    walk->process = state->identity.id;
    walk->hidden_file = 0;
    walk->record.cut = LOSS_NONE;
    native_start(&walk->native, registers->pc, registers->value[REG_STACK],
                 registers->value[REG_FRAME]);
}

// Moves a walk from an allocator's site to its caller. Returns an enum loss.
GLOBAL int walk_leave_site(struct walk *walk, const struct site *site)
{
    if (!walk || !site)
        return LOSS_STACK_NO_RULE;
    walk->native.at.rule = site->rule;
    return native_leave_frame(&walk->native);
}

static long add_rest_of_python(__u32 step, struct walker *walker)
{
    return !python_run(&walker->walk->python, &walker->interpreters->python, &walker->walk->record);
}

static __always_inline void finish_python(struct walk *walk, struct walker *walker)
{
    bool is_worth_a_search =
        walk->record.cut && !walk->python.thread &&
        (walk->python.known_thread || walk->fruitless_cuts++ % CUTS_BETWEEN_SEARCHES == 0);

    if (walk->python.frame || is_worth_a_search)
        bpf_loop(MAX_FRAMES, add_rest_of_python, walker, 0);
    if (!walk->python.thread && !walk->ruby.end && (walk->seen_flags & RULE_EVALUATOR))
        walk->python.cut = LOSS_STACK_PYTHON;
    if (walk->python.cut)
        walk->record.cut = walk->python.cut;
}

static long add_rest_of_ruby(__u32 step, struct walker *walker)
{
    struct walk *walk = walker->walk;
    return !ruby_run(&walk->ruby, &walk->python.reader, &walker->interpreters->ruby, &walk->record);
}

static __always_inline void finish_ruby(struct walk *walk, struct walker *walker)
{
    // A fiber's first function has nowhere to return to.
    if (walk->record.cut == LOSS_STACK_NO_RULE && walk->native.pc + 1 == 0)
        walk->record.cut = LOSS_NONE;
    bpf_loop(MAX_FRAMES, add_rest_of_ruby, walker, 0);
    if (!walk->ruby.end && !walker->interpreters->python.runtime &&
        (walk->seen_flags & RULE_EVALUATOR))
        walk->ruby.cut = LOSS_STACK_RUBY;
    if (walk->ruby.cut)
        walk->record.cut = walk->ruby.cut;
}

GLOBAL int walk_to_root(struct walk *walk, const struct interpreters *interpreters)
{
    if (!walk || !interpreters)
        return 0;
    struct walker walker = {walk, interpreters};

    walk->record.id = settings.seed;
    walk->record.depth = walk->seen_flags = walk->native_frames = 0;
    python_start(&walk->python);
    walk->ruby.end = walk->ruby.added = 0;
    if (interpreters->ruby.vm)
        ruby_start(&walk->ruby, &interpreters->ruby, walk->image);
    if (!walk->record.cut)
        bpf_loop(MAX_STEPS + 1, walk_step, &walker, 0);
    // An interpreter's frames do not depend on the native ones, so they outlast a cut.
    if (interpreters->python.runtime)
        finish_python(walk, &walker);
    if (interpreters->ruby.vm)
        finish_ruby(walk, &walker);
    return 0;
}

// Walks to the root, unless the walk is already cut, and completes `walk->record`.
static __always_inline void walk_finish(struct walk *walk, struct process_state *state)
{
    struct native_walk *native = &walk->native;
    const struct interpreters *interpreters = &state->interpreters;
    const struct python *python = &interpreters->python;

    walk->folded_flags = 0;
    if (python->runtime | interpreters->ruby.vm) {
        // A sampler goes on while that probe is paused.
        if (!python->sees_deallocs || state->mode == MODE_PAUSED)
            atomic_add(&state->code_epoch, 1);
        walk->python.epoch = mix(mix(walk->image, code_era), state->code_epoch);
        walk->folded_flags = settings.keeps_interpreter ? 0 : RULE_INTERPRETER;
        walk->first = (typeof(walk->first)){native->pc, native->sp, native->fp, native->fp_place};
    }
    walk_to_root(walk, interpreters);
    // With none of the program's frames to stand for them, the interpreter's are all there is.
    bool is_bare =
        !(walk->python.added | walk->ruby.added) && (walk->seen_flags & walk->folded_flags);
    if (is_bare || walk->python.is_misordered) {
        native_start(native, walk->first.pc, walk->first.sp, walk->first.fp);
        native->fp_place = walk->first.fp_place;
        walk->folded_flags = is_bare ? 0 : walk->folded_flags;
        walk->record.cut = LOSS_NONE;
        walk_to_root(walk, interpreters);
    }
    walk->record.id = mix(walk->record.id, walk->record.cut);
}
