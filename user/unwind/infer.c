// A frame is certain at an address that is called, and stays so along jumps. All else is a guess:
// that a call returns to the next instruction, that code which nothing leads to is a function, or
// that it is a case of a switch nearby. A guess is followed as far as it goes, and is taken back if
// it returns with the stack out of balance or meets known code with another frame.
#include "unwind/infer.h"

#include "base/scope.h"
#include "unwind/frame.h"

#include <string.h>

#define MAX_NESTED_GUESSES 4096
#define WORK_PER_STEP 32
#define SWITCH_ROUNDS 2
#define NO_SUPPORT UINT32_MAX

struct finding {
    struct frame_state frame;
    uint32_t rank; // its place in the trail, counted from 1
    bool starts_function;
};

struct inference {
    const struct step *steps;
    uint32_t count;
    struct finding *findings; // one for each step
    uint32_t *trail;          // the steps with a frame, in the order in which they got it
    uint32_t known;           // how many those are
    int64_t work_left;
    int nesting;
};

enum guess {
    GUESS_CERTAIN,
    GUESS_RETURN,
    GUESS_UNLIKELY_RETURN,
    GUESS_FUNCTION,
    GUESS_CASE,
};

// What came of following a guess.
struct evidence {
    uint32_t support; // the lowest rank that it agreed with; 0 for a balanced return
    bool contradicted;
    bool doubted; // it made a misaligned call, or what follows one of its calls was contradicted
    bool calls;
};

static bool is_known(const struct inference *inference, uint32_t at)
{
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a listing never ends in padding
    return inference->findings[at].frame.kind != FRAME_UNKNOWN;
}

static void arrive(struct inference *inference, uint32_t at, struct frame_state frame,
                   struct evidence *evidence)
{
    struct finding *finding = &inference->findings[at];

    if (inference->steps[at].exit == EXIT_UNKNOWN)
        return;
    if (is_known(inference, at)) {
        evidence->contradicted |= !frame_agrees(frame, finding->frame);
        evidence->support = MIN(evidence->support, finding->rank);
        return;
    }
    inference->trail[inference->known++] = at;
    finding->frame = frame;
    finding->rank = inference->known;
}

static void leave(struct frame_state frame, struct evidence *evidence)
{
    evidence->contradicted |= !frame_agrees(frame, FRAME_AT_ENTRY);
    evidence->support = 0;
}

static void go_to(struct inference *inference, uint32_t at, struct frame_state frame,
                  struct evidence *evidence)
{
    if (at == NO_STEP)
        return;
    if (!inference->steps[at].is_called)
        arrive(inference, at, frame, evidence);
    else if (frame.kind != FRAME_ROOT)
        leave(frame, evidence);
}

// Passes a step's frame on to all that must follow it.
static void advance(struct inference *inference, uint32_t at, struct evidence *evidence)
{
    const struct step *step = &inference->steps[at];
    struct frame_state before = inference->findings[at].frame, frame = frame_after(before, step);

    evidence->contradicted |= frame.kind == FRAME_ABSURD || --inference->work_left < 0;
    if (frame.kind == FRAME_UNKNOWN || evidence->contradicted)
        return;
    if (step->exit == EXIT_RETURN || step->exit == EXIT_TAIL_CALL)
        leave(frame, evidence);
    if (step->exit == EXIT_JUMP || step->exit == EXIT_BRANCH)
        go_to(inference, step->target, frame, evidence);
    if (step->exit == EXIT_NEXT || step->exit == EXIT_PADDING || step->exit == EXIT_BRANCH)
        go_to(inference, at + 1, frame, evidence);
    // To take the frame down and then jump away is as good as to return.
    bool jumps_away =
        step[1].exit == EXIT_COMPUTED || (step[1].exit == EXIT_JUMP && step[1].target == NO_STEP);
    if (jumps_away && before.depth != frame.depth && frame_agrees(frame, FRAME_AT_ENTRY))
        evidence->support = 0;
}

static uint32_t skip_padding(struct inference *inference, uint32_t at)
{
    const struct step *steps = inference->steps;

    while (steps[at].exit == EXIT_PADDING && !steps[at].is_called && steps[at].source == NO_STEP &&
           inference->work_left-- > 0)
        at++;
    return at;
}

static struct evidence follow(struct inference *inference, uint32_t start, struct frame_state frame,
                              enum guess guess);

static enum fate fate_of_callee(const struct inference *inference, uint32_t call)
{
    uint32_t callee = inference->steps[call].target;
    return callee == NO_STEP ? FATE_UNKNOWN : inference->steps[callee].fate;
}

// Within a function, padding comes only before what is jumped to.
static bool may_end_code(const struct inference *inference, uint32_t call, uint32_t next)
{
    const struct step *steps = inference->steps;
    uint32_t callee = steps[call].target;

    return (callee != NO_STEP && steps[callee].may_stay) ||
           (next != call + 1 && steps[next].source == NO_STEP);
}

static void follow_call(struct inference *inference, uint32_t at, struct evidence *evidence)
{
    struct frame_state frame = inference->findings[at].frame;
    enum fate fate = fate_of_callee(inference, at);
    uint32_t next = skip_padding(inference, at + 1);
    bool aligned = frame_suits_call(frame);

    evidence->calls = true;
    evidence->doubted |= !aligned;
    // The cold parts of all functions lie side by side, and most end in a call that never returns.
    if (fate == FATE_STAYS || inference->steps[next].is_called ||
        (fate == FATE_UNKNOWN && inference->steps[next].is_far_target))
        return;
    bool was_known = is_known(inference, next);
    enum guess guess = may_end_code(inference, at, next) ? GUESS_UNLIKELY_RETURN : GUESS_RETURN;
    struct evidence later = follow(inference, next, frame, guess);
    // Otherwise it shows only that this call does not return.
    evidence->doubted |= later.contradicted && !was_known && guess == GUESS_RETURN;
    // A compiler skips the alignment only for a callee that it has seen.
    if (!later.contradicted && (aligned || fate == FATE_RETURNS))
        evidence->support = MIN(evidence->support, later.support);
}

// Whether a guess that nothing contradicts, and that nothing before it agrees with, may stand. Such
// is the code of a function that never returns.
static bool stands_alone(const struct evidence *evidence, enum guess guess)
{
    return !evidence->doubted &&
           (guess == GUESS_RETURN || (guess == GUESS_FUNCTION && evidence->calls));
}

// Keeps what it finds, unless the result is `contradicted`.
static struct evidence follow(struct inference *inference, uint32_t start, struct frame_state frame,
                              enum guess guess)
{
    struct evidence evidence = {NO_SUPPORT,
                                .contradicted = inference->nesting >= MAX_NESTED_GUESSES};
    uint32_t mark = inference->known, source = inference->steps[start].source;

    arrive(inference, start, frame, &evidence);
    for (uint32_t i = mark; i < inference->known && !evidence.contradicted; i++)
        advance(inference, inference->trail[i], &evidence);
    bool is_proven = guess == GUESS_CERTAIN || evidence.support <= mark;

    inference->nesting++;
    for (uint32_t i = mark, end = inference->known; i < end && !evidence.contradicted; i++)
        if (inference->steps[inference->trail[i]].exit == EXIT_CALL)
            follow_call(inference, inference->trail[i], &evidence);
    inference->nesting--;

    // What unknown code jumps to may be the cold part of any function.
    bool is_foreign = source != NO_STEP && !is_known(inference, source);
    if (!is_proven && (is_foreign || (evidence.support > mark && !stands_alone(&evidence, guess))))
        evidence.contradicted = true;
    while (evidence.contradicted && inference->known > mark)
        inference->findings[inference->trail[--inference->known]].frame.kind = FRAME_UNKNOWN;
    return evidence;
}

// The first step, past any padding, of code that follows `at` but need not run after it.
static uint32_t orphan_after(struct inference *inference, uint32_t at)
{
    enum exit exit = inference->steps[at].exit;

    if (exit == EXIT_NEXT || exit == EXIT_PADDING || exit == EXIT_BRANCH ||
        at + 1 == inference->count)
        return NO_STEP;
    uint32_t next = skip_padding(inference, at + 1);
    return is_known(inference, next) || inference->steps[next].is_called ? NO_STEP : next;
}

static void guess_function(struct inference *inference, uint32_t at)
{
    if (at != NO_STEP && !is_known(inference, at) &&
        !follow(inference, at, FRAME_AT_ENTRY, GUESS_FUNCTION).contradicted)
        inference->findings[at].starts_function = true;
}

// Offers the frame at each computed jump to the unknown code of its function. That needs no jump
// table, whose place and length the instructions often hide.
static void guess_cases(struct inference *inference)
{
    struct frame_state offered = FRAME_AT_ENTRY;
    uint32_t function = 0;

    for (uint32_t jump = 0; jump < inference->count; jump++) {
        struct frame_state frame = inference->findings[jump].frame;
        if (inference->findings[jump].starts_function) {
            function = jump;
            offered = FRAME_AT_ENTRY;
        }
        if (inference->steps[jump].exit != EXIT_COMPUTED || !is_known(inference, jump) ||
            frame.kind == FRAME_ROOT || frame_agrees(frame, offered) ||
            frame_agrees(frame, FRAME_AT_ENTRY))
            continue;
        offered = frame;
        for (uint32_t at = function; at + 1 < inference->count && inference->work_left-- > 0 &&
                                     !inference->findings[at + 1].starts_function;
             at++) {
            uint32_t orphan = orphan_after(inference, at);
            // What may be a call's sequel may have that call's arguments on its stack still.
            bool is_sequel = orphan == at + 1 && inference->steps[at].exit == EXIT_CALL &&
                             fate_of_callee(inference, at) != FATE_STAYS;
            if (orphan != NO_STEP && !is_sequel)
                follow(inference, orphan, frame, GUESS_CASE);
        }
    }
}

static void find_frames(struct inference *inference, uint32_t entry)
{
    const struct step *steps = inference->steps;

    // Some linkers give a library the start of its code for an entry point, whatever is there.
    if (entry != NO_STEP && !steps[entry].is_called && steps[entry].source == NO_STEP)
        follow(inference, entry, (struct frame_state){.kind = FRAME_ROOT}, GUESS_CERTAIN);
    for (uint32_t at = 0; at < inference->count; at++)
        if (steps[at].is_called) {
            inference->findings[at].starts_function = true;
            follow(inference, at, FRAME_AT_ENTRY, GUESS_CERTAIN);
        }
    guess_function(inference, skip_padding(inference, 0));
    for (int round = 0; round < SWITCH_ROUNDS; round++) {
        for (uint32_t at = 0; at < inference->count; at++)
            guess_function(inference, orphan_after(inference, at));
        guess_cases(inference);
    }
}

static void add_rule(GArray *rules, uint64_t address, struct unwind_rule rule)
{
    struct inferred_rule next = {address, rule};
    struct inferred_rule *last =
        rules->len ? &g_array_index(rules, struct inferred_rule, rules->len - 1) : nullptr;

    if (last && last->address == address)
        *last = next;
    else if (!last || memcmp(&last->rule, &rule, sizeof(rule)) != 0)
        g_array_append_val(rules, next);
}

// Even a jump can mislead: one that is never taken may point anywhere.
static struct unwind_rule rule_of(const struct inference *inference, uint32_t at)
{
    struct frame_state frame = inference->findings[at].frame;

    if (inference->steps[at].exit == EXIT_CALL && !frame_suits_call(frame) &&
        !frame_agrees(frame, inference->findings[at + 1].frame))
        frame.kind = FRAME_UNKNOWN;
    return frame_rule(frame);
}

static void write_rules(const struct inference *inference, GArray *rules)
{
    const struct step *steps = inference->steps;
    uint32_t padding = 0; // how many unknown nops came last, which share the next step's rule

    for (uint32_t at = 0; at < inference->count; at++) {
        if (steps[at].exit == EXIT_PADDING && !is_known(inference, at)) {
            padding++;
            continue;
        }
        uint64_t address = steps[at - padding].address;
        if (steps[at].effect == EFFECT_END_SIGNAL) {
            // A handler returns here, and a return address is looked up by the byte before it.
            bool takes_byte = !padding && at && steps[at - 1].exit != EXIT_CALL &&
                              steps[at - 1].exit != EXIT_UNKNOWN;
            add_rule(rules, address - takes_byte, (struct unwind_rule){.kind = RULE_SIGNAL});
            at++;
        } else {
            add_rule(rules, address, rule_of(inference, at));
        }
        padding = 0;
    }
}

GArray *infer_rules(const Image *image, const Cfi *cfi)
{
    GArray *rules = g_array_new(false, false, sizeof(struct inferred_rule));
    g_autoptr(GArray) steps = listing_read(image, cfi);
    g_autofree struct finding *findings = g_new0(struct finding, steps->len);
    g_autofree uint32_t *trail = g_new(uint32_t, steps->len);
    struct inference inference = {
        .steps = (void *)steps->data,
        .count = steps->len,
        .findings = findings,
        .trail = trail,
        .work_left = (int64_t)steps->len * WORK_PER_STEP,
    };

    if (steps->len) {
        find_frames(&inference, listing_find(steps, image_entry(image)));
        write_rules(&inference, rules);
    }
    return rules;
}
