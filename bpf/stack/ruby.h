// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Walks the current fiber's stack of Ruby frames, one call of the evaluator at a time.
#pragma once

#include "bpf/registers.h"
#include "bpf/stack/native.h"
#include "bpf/stack/ruby_codes.h"

#define CONTROL_STRETCH_WORDS 64
#define MAX_BLOCK_NESTING 16 // beyond it a block is named without its class
#define TLS_VECTOR 8         // its place after the thread pointer, in glibc and in musl
// YJIT's code has one native frame however many calls it makes: three saved registers, and a few
// more while it calls the compiler.
#define LEAST_JIT_WORDS 3
#define MOST_JIT_WORDS 16

struct ruby_walk {
    __u64 next, end; // of the control frames; `end` is 0 if the thread has none
    __u64 epoch;
    __u64 added;
    __u64 cut;
    __u64 may_lag; // of the next frame: only the innermost can, and not in compiled code
    struct ruby_frame frame;
    __u64 words[ENVIRONMENT_WORDS];
    __u64 stretch_start, stretch_bytes;
    __u64 stretch[CONTROL_STRETCH_WORDS];
};

struct ruby_walker {
    struct ruby_walk *walk;
    struct code_reader *reader;
    const struct ruby *ruby;
    struct stack_record *record;
};

static_assert(CONTEXT_WORDS - ENVIRONMENT_WORDS <= 0, "they are read into the same place");

static __always_inline bool ruby_has_code(const struct ruby *ruby, __u64 address)
{
    return address - ruby->code_start < ruby->code_bytes;
}

// By the thread's own variable and not by the GVL, which a caller of malloc need not hold. The
// variable follows each switch of fibers.
GLOBAL int ruby_start(struct ruby_walk *walk, const struct ruby *ruby, __u64 image)
{
    if (!walk || !ruby)
        return 0;
    __u64 *words = walk->words;

    walk->next = walk->stretch_bytes = 0;
    walk->cut = LOSS_NONE;
    walk->may_lag = ruby->layout.pc_lags;
    bpf_probe_read_user(words, 2 * sizeof(*words), (void *)ruby->tls_index);
    __u64 variables = peek(peek(thread_pointer() + TLS_VECTOR) + words[0] * ruby->tls_stride);
    __u64 context = peek(variables + words[1] + ruby->tls_offset);
    if (!context || bpf_probe_read_user(words, CONTEXT_WORDS * sizeof(*words), (void *)context) ||
        !words[CONTEXT_STACK] || !words[CONTEXT_FRAME])
        return 0;
    walk->next = words[CONTEXT_FRAME];
    walk->end = words[CONTEXT_STACK] + words[CONTEXT_STACK_WORDS] * 8;
    // Code and classes are freed or moved only by a collection.
    walk->epoch = mix(mix(image, code_era),
                      peek(peek(peek(ruby->vm) + ruby->vm_heap) + ruby->heap_collections));
    return 0;
}

static __always_inline bool read_environment(struct ruby_walk *walk, __u64 address)
{
    return !bpf_probe_read_user(walk->words, sizeof(walk->words),
                                (void *)(address - ENVIRONMENT_FLAGS * sizeof(__u64)));
}

// Fills `walk->frame`, and moves on.
GLOBAL int ruby_read_frame(struct ruby_walk *walk, __u64 frame_bytes)
{
    if (!walk)
        return false;
    __u64 offset = walk->next - walk->stretch_start, *words = walk->words;

    if (offset >= walk->stretch_bytes || offset + frame_bytes > walk->stretch_bytes) {
        __u64 length = walk->end - walk->next;
        barrier_var(length);
        if (length > sizeof(walk->stretch))
            length = sizeof(walk->stretch);
        if (bpf_probe_read_user(walk->stretch, length, (void *)walk->next))
            return false;
        walk->stretch_start = walk->next;
        walk->stretch_bytes = length;
        offset = 0;
    }
    walk->next += frame_bytes;
#define CONTROL_FIELD(word) walk->stretch[(offset / 8 + (word)) % CONTROL_STRETCH_WORDS]
    walk->frame.may_lag = walk->may_lag;
    walk->may_lag = false;
    walk->frame.pc = CONTROL_FIELD(CONTROL_PC);
    walk->frame.iseq = CONTROL_FIELD(CONTROL_ISEQ);
    if (!read_environment(walk, CONTROL_FIELD(CONTROL_ENVIRONMENT)))
        return false;
    walk->frame.flags = words[ENVIRONMENT_FLAGS];
    // A block belongs to the method that it is written in.
    for (int depth = 0; depth < MAX_BLOCK_NESTING && !(words[ENVIRONMENT_FLAGS] & CONTROL_IS_LOCAL);
         depth++)
        if ((walk->frame.flags & CONTROL_IS_NATIVE) ||
            !read_environment(walk, words[ENVIRONMENT_OUTER] & ~3ULL))
            break;
    walk->frame.method =
        words[ENVIRONMENT_FLAGS] & CONTROL_IS_LOCAL ? words[ENVIRONMENT_METHOD] : 0;
    return walk->frame.flags & 1;
}

static __always_inline long ruby_fail(struct ruby_walk *walk, enum loss cut)
{
    walk->cut = cut;
    walk->next = walk->end;
    return 1;
}

// Records one frame. Returns 1 after the last of those that its evaluator runs.
static long ruby_step(__u32 step, struct ruby_walker *walker)
{
    struct ruby_walk *walk = walker->walk;
    const struct ruby_frame *frame = &walk->frame;
    struct code *code = &walker->reader->code;

    if (walk->next >= walk->end)
        return 1;
    if (!ruby_read_frame(walk, walker->ruby->layout.frame_bytes))
        return ruby_fail(walk, LOSS_STACK_RUBY);
    __u64 kind = CONTROL_KIND(frame->flags);
    // These run no code: stand-ins, such as one for an extension that is loading, and C blocks.
    if (kind == CONTROL_DUMMY || (kind == CONTROL_TOP && !frame->pc) ||
        (kind != CONTROL_C_METHOD && (frame->flags & CONTROL_IS_NATIVE)))
        return 0;

    // What is evaluated once can be made and freed within one collection.
    __u64 key = mix(mix(mix(walk->epoch, frame->pc + frame->may_lag), frame->iseq), frame->method);
    volatile struct cached_code *cached = code_slot(key);
    if (!cached)
        return ruby_fail(walk, LOSS_STACK_RUBY);
    if (kind == CONTROL_EVAL || !code_recall(cached, key, code)) {
        if (!ruby_code_read(walker->reader, walker->ruby, frame))
            return ruby_fail(walk, LOSS_STACK_RUBY);
        code_remember(cached, key, code);
    }
    if (!record_add(walker->record, code->id))
        return ruby_fail(walk, LOSS_STACK_TOO_DEEP);
    walk->added++;
    return (frame->flags & CONTROL_IS_ENTRY) != 0;
}

// Records the frames of one call of the evaluator. False if there are no more.
GLOBAL int ruby_run(struct ruby_walk *walk, struct code_reader *reader, const struct ruby *ruby,
                    struct stack_record *record)
{
    if (!walk || !reader || !ruby || !record)
        return false;
    struct ruby_walker walker = {walk, reader, ruby, record};

    bpf_loop(2 * MAX_FRAMES, ruby_step, &walker, 0);
    return walk->next < walk->end;
}

// YJIT keeps no frame pointer, and its code is not even executable while it compiles more. But only
// the interpreter calls that code. Takes and returns the enum loss of locating the frame.
GLOBAL int ruby_correct_rule(struct native_walk *native, const struct ruby *ruby, int cut)
{
    if (!native || !ruby || native->pc + 1 == 0 ||
        (cut ? cut != LOSS_STACK_NO_RULE : !(native->at.rule.flags & RULE_GUESSED)))
        return cut;
    for (int word = LEAST_JIT_WORDS; word < MOST_JIT_WORDS; word++) {
        __u64 address = peek(native->sp + word * sizeof(__u64));
        if (ruby_has_code(ruby, address) && ends_with_indirect_call(peek(address - 8))) {
            native->at.frame = FRAME_JIT_BIT | native->pc % FRAME_JIT_BIT;
            native->at.rule =
                (struct unwind_rule){(word + 1) * 8, 0, RULE_SP, RULE_GUESSED | RULE_INTERPRETER};
            return LOSS_NONE;
        }
    }
    return cut;
}
