#include "unwind/listing.h"

#include "base/scope.h"
#include "elf/decode.h"

#include <stdlib.h>
#include <sys/syscall.h>

// Ten times musl. What has more is mostly Go, whose own frames seldom lead to malloc.
#define MAX_LISTED_BYTES (4 << 20)
#define MAX_STEPS (1 << 20)
// After bytes that do not decode, it takes some instructions to find the true boundaries again.
#define UNTRUSTED_STEPS 8
#define FUNCTION_ALIGNMENT 16
#define MAX_FATE_ROUNDS 32
#define MAX_AMOUNT (1 << 28)

struct lister {
    const Image *image;
    Decoder *decoder;
    GArray *steps;
    GArray *targets; // uint64_t, one for each step
    uint64_t bytes_left;
    unsigned since_system_call; // in instructions
    bool asks_for_sigreturn;    // the last one did
};

static bool is_register(const struct place *place, enum reg reg)
{
    return place->kind == PLACE_REGISTER && place->base == reg && place->size == 8;
}

static bool is_small(int64_t value)
{
    return value > -MAX_AMOUNT && value < MAX_AMOUNT;
}

static bool is_offset_from(const struct place *place, enum reg base)
{
    return place->kind == PLACE_MEMORY && place->base == base && place->index == REG_NONE &&
           is_small(place->value);
}

// Whether it sets `to` to `from` plus the value of its second operand.
static bool derives(const struct instruction *instruction, enum reg to, enum reg from)
{
    return is_register(&instruction->to, to) &&
           ((instruction->op == OP_MOVE && is_register(&instruction->from, from)) ||
            (instruction->op == OP_ADDRESS && is_offset_from(&instruction->from, from)));
}

static enum effect effect_of_push_or_pop(const struct instruction *instruction, int32_t *amount)
{
    const struct place *operand = &instruction->to;
    bool pushes = instruction->op == OP_PUSH;

    if (operand->size == 2 || (!pushes && is_register(operand, REG_STACK)))
        return EFFECT_SPOIL_SP;
    if (is_register(operand, REG_FRAME))
        return pushes ? EFFECT_PUSH_FP : EFFECT_POP_FP;
    *amount = pushes ? 8 : -8;
    return EFFECT_GROW;
}

static enum effect effect_of(const struct instruction *instruction, int32_t *amount)
{
    const struct place *to = &instruction->to, *from = &instruction->from;
    enum op op = instruction->op;

    if (op == OP_PUSH || op == OP_POP)
        return effect_of_push_or_pop(instruction, amount);
    if (op == OP_LEAVE)
        return EFFECT_LEAVE;
    if (op == OP_MOVE && is_offset_from(to, REG_STACK) && is_register(from, REG_FRAME)) {
        *amount = (int32_t)to->value;
        return EFFECT_STORE_FP;
    }

    *amount = (int32_t)from->value;
    if (op == OP_MOVE && is_register(to, REG_FRAME) && is_offset_from(from, REG_STACK))
        return EFFECT_LOAD_FP;
    if (derives(instruction, REG_FRAME, REG_STACK))
        return EFFECT_FP_FROM_SP;
    if (derives(instruction, REG_STACK, REG_FRAME))
        return EFFECT_SP_FROM_FP;
    if (derives(instruction, REG_STACK, REG_STACK) ||
        ((op == OP_ADD || op == OP_SUBTRACT) && is_register(to, REG_STACK) &&
         from->kind == PLACE_CONSTANT && is_small(from->value))) {
        *amount = op == OP_SUBTRACT ? *amount : -*amount;
        return EFFECT_GROW;
    }
    if (instruction->writes & REG_BIT(REG_STACK))
        return EFFECT_SPOIL_SP;
    return instruction->writes & REG_BIT(REG_FRAME) ? EFFECT_SPOIL_FP : EFFECT_NONE;
}

static enum exit exit_of(const struct instruction *instruction)
{
    switch (instruction->op) {
    case OP_NOTHING:
        return EXIT_PADDING;
    case OP_BRANCH:
        return EXIT_BRANCH;
    case OP_CALL:
        return EXIT_CALL;
    case OP_JUMP:
        if (instruction->to.kind == PLACE_CONSTANT)
            return EXIT_JUMP;
        return is_offset_from(&instruction->to, REG_NONE) ? EXIT_TAIL_CALL : EXIT_COMPUTED;
    case OP_STOP:
        if (!instruction->returns)
            return EXIT_TRAP;
        // A return that pops arguments follows another convention than C's.
        return instruction->to.kind == PLACE_CONSTANT ? EXIT_UNKNOWN : EXIT_RETURN;
    default:
        return EXIT_NEXT;
    }
}

static bool sets(const struct instruction *instruction, enum reg reg, int64_t value)
{
    return instruction->op == OP_MOVE && instruction->to.kind == PLACE_REGISTER &&
           instruction->to.base == reg && instruction->to.size >= 4 &&
           instruction->from.kind == PLACE_CONSTANT && instruction->from.value == value;
}

static void add_step(struct lister *lister, struct step step, uint64_t target)
{
    step.target = step.source = NO_STEP;
    g_array_append_val(lister->steps, step);
    g_array_append_val(lister->targets, target);
}

static void add_unknown(struct lister *lister, uint64_t address)
{
    add_step(lister, (struct step){.address = address, .exit = EXIT_UNKNOWN}, 0);
    lister->since_system_call = UINT16_MAX;
    lister->asks_for_sigreturn = false;
}

static void add_instruction(struct lister *lister, const struct instruction *instruction)
{
    struct step step = {.address = instruction->address, .exit = exit_of(instruction)};
    bool is_system_call = instruction->op == OP_SYSTEM_CALL;
    bool is_direct = step.exit == EXIT_BRANCH || step.exit == EXIT_JUMP ||
                     (step.exit == EXIT_CALL && instruction->to.kind == PLACE_CONSTANT);

    step.effect = effect_of(instruction, &step.amount);
    lister->since_system_call = is_system_call ? 0 : lister->since_system_call + 1;
    // Between the two are a test of the result and the parent's branch.
    if (lister->since_system_call == 3 && sets(instruction, REG_FRAME, 0))
        step.effect = EFFECT_START_THREAD;
    if (is_system_call && lister->asks_for_sigreturn) {
        g_array_index(lister->steps, struct step, lister->steps->len - 1).effect =
            EFFECT_END_SIGNAL;
        step.exit = EXIT_TRAP;
    }
    lister->asks_for_sigreturn = sets(instruction, RAX, SYS_rt_sigreturn);
    add_step(lister, step, is_direct ? instruction->to.value : 0);
}

static void list_stretch(struct lister *lister, struct range stretch)
{
    uint64_t address = stretch.start, length = stretch.end - stretch.start;
    bool is_padding = length < FUNCTION_ALIGNMENT && stretch.end % FUNCTION_ALIGNMENT == 0;
    int untrusted = 0;

    if (stretch.start >= stretch.end || is_padding || length > lister->bytes_left ||
        lister->steps->len >= MAX_STEPS ||
        !image_read(lister->image, stretch.start, &(char){}, 1) ||
        !image_read(lister->image, stretch.end - 1, &(char){}, 1))
        return;
    lister->bytes_left -= length;
    while (address < stretch.end && lister->steps->len < MAX_STEPS) {
        struct instruction instruction;
        bool decodes = decode(lister->decoder, address, &instruction) &&
                       instruction.next - address <= stretch.end - address;
        untrusted = decodes ? MAX(untrusted - 1, 0) : UNTRUSTED_STEPS;
        if (untrusted)
            add_unknown(lister, address);
        else
            add_instruction(lister, &instruction);
        address = decodes ? instruction.next : address + 1;
    }
    add_unknown(lister, address);
}

static int compare_ranges(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return COMPARE(a->start, b->start);
}

// By section where there are any, since many linkers put constants in the executable segment too.
static GArray *code_ranges(const Image *image)
{
    GArray *ranges = g_array_new(false, false, sizeof(struct range));
    const GArray *segments = image_code_ranges(image);
    GElf_Shdr header;

    for (Elf_Scn *section = nullptr; (section = elf_nextscn(image_elf(image), section));)
        if (gelf_getshdr(section, &header) && (header.sh_flags & SHF_EXECINSTR)) {
            struct range range = {header.sh_addr, header.sh_addr + header.sh_size};
            g_array_append_val(ranges, range);
        }
    if (!ranges->len)
        g_array_append_vals(ranges, segments->data, segments->len);
    g_array_sort(ranges, compare_ranges);
    return ranges;
}

static void list_uncovered(struct lister *lister, const GArray *functions)
{
    g_autoptr(GArray) ranges = code_ranges(lister->image);
    uint64_t address = 0;
    unsigned next = 0;

    array_each(struct range, code, ranges) {
        address = MAX(address, code->start);
        for (; next < functions->len; next++) {
            const struct range *function = &g_array_index(functions, struct range, next);
            if (function->start >= code->end)
                break;
            list_stretch(lister, (struct range){address, function->start});
            address = MAX(address, MAX(function->start, function->end));
        }
        list_stretch(lister, (struct range){address, code->end});
        address = MAX(address, code->end);
    }
}

uint32_t listing_find(const GArray *steps, uint64_t address)
{
    const struct step *all = (void *)steps->data;
    // The last that matches, since one stretch may end where the next starts.
    uint32_t count = count_leading(i, steps->len, all[i].address <= address);

    return count && all[count - 1].address == address && all[count - 1].exit != EXIT_UNKNOWN
               ? count - 1
               : NO_STEP;
}

static void link_steps(GArray *steps, const GArray *targets)
{
    struct step *all = (void *)steps->data;

    for (uint32_t i = 0; i < steps->len; i++) {
        uint64_t address = g_array_index(targets, uint64_t, i);
        all[i].target = address ? listing_find(steps, address) : NO_STEP;
        if (all[i].target == NO_STEP)
            continue;
        if (all[i].exit == EXIT_CALL)
            all[all[i].target].is_called = true;
        else
            all[all[i].target].source = i;
    }
}

static void mark_far_targets(GArray *steps)
{
    struct step *all = (void *)steps->data;
    g_autofree uint32_t *functions = g_new(uint32_t, steps->len); // how many start up to each step
    uint32_t count = 0;

    for (uint32_t i = 0; i < steps->len; i++)
        functions[i] = count += all[i].is_called;
    for (uint32_t i = 0; i < steps->len; i++)
        if (all[i].target != NO_STEP && functions[all[i].target] != functions[i])
            all[all[i].target].is_far_target = true;
}

// This tells abort and its like even through the PLT, with no list of names.
static void mark_stayers(GArray *steps)
{
    struct step *all = (void *)steps->data;
    uint32_t callee = NO_STEP;

    array_each(struct step, step, steps) {
        if (step->is_called && callee != NO_STEP)
            all[callee].may_stay = true;
        if (step->exit != EXIT_PADDING)
            callee = step->exit == EXIT_CALL ? step->target : NO_STEP;
    }
}

static enum fate fate_of(const struct step *all, const struct step *step)
{
    enum fate of_target = step->target == NO_STEP ? FATE_UNKNOWN : all[step->target].fate;

    switch (step->exit) {
    case EXIT_NEXT:
    case EXIT_PADDING:
        return step[1].fate;
    case EXIT_BRANCH:
        return MAX(of_target, step[1].fate);
    case EXIT_CALL:
        return MIN(of_target, step[1].fate);
    case EXIT_JUMP:
        return of_target;
    case EXIT_RETURN:
        return FATE_RETURNS;
    case EXIT_TRAP:
        return FATE_STAYS;
    default:
        return FATE_UNKNOWN;
    }
}

// Stopping early takes some functions for ones that never return, which only loses rules.
static void settle_fates(GArray *steps)
{
    struct step *all = (void *)steps->data;
    bool changed = true;

    for (int round = 0; changed && round < MAX_FATE_ROUNDS; round++) {
        changed = false;
        for (uint32_t i = steps->len; i--;) {
            if (all[i].fate == FATE_RETURNS)
                continue;
            enum fate fate = fate_of(all, &all[i]);
            changed |= fate != all[i].fate;
            all[i].fate = fate;
        }
    }
}

GArray *listing_read(const Image *image, const Cfi *cfi)
{
    g_autoptr(Decoder) decoder = decoder_open((Image *)image);
    g_autoptr(GArray) targets = g_array_new(false, false, sizeof(uint64_t));
    GArray *steps = g_array_new(false, false, sizeof(struct step));
    struct lister lister = {image, decoder, steps, targets, MAX_LISTED_BYTES, UINT16_MAX, false};

    list_uncovered(&lister, cfi_functions(cfi));
    link_steps(steps, targets);
    mark_far_targets(steps);
    mark_stayers(steps);
    settle_fates(steps);
    return steps;
}
