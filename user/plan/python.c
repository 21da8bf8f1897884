// Plans the walk of CPython's frames: its offsets, where its evaluator is, and a probe that tells
// when a code object's address can be reused.
#include "plan/flow.h"
#include "plan/planner.h"

#include "base/scope.h"
#include "runtime/python.h"

#define MAX_ACCESSOR_INSTRUCTIONS 16
#define MAX_EVALUATOR_PARTS 16
#define MAX_MENTIONS 64

// False if a function that does no more than return a field returns another than `expected`.
static bool accessor_agrees(struct planner *planner, const char *name, enum reg base,
                            uint64_t expected)
{
    const struct symbol *symbol = image_find(planner->image, name);
    struct instruction instruction = {.next = symbol ? symbol->address : 0};
    struct flow flow;

    flow_start(&flow, planner->image);
    for (int i = 0; i < MAX_ACCESSOR_INSTRUCTIONS && instruction.op < OP_CALL; i++) {
        flow_step(&flow, &instruction);
        if (!decode(planner->decoder, instruction.next, &instruction))
            return false;
    }
    struct value result = flow.registers[REG_RESULT];
    return instruction.op != OP_STOP || !result.known || !result.is.loaded ||
           (result.is.base == base && (uint64_t)result.is.constant == expected);
}

static bool layout_is_right(struct planner *planner, const struct python *python)
{
    const struct python_layout *layout = &python->layout;
    enum reg first = argument_register(0);

    return python_layout_fits(planner->image, layout) &&
           accessor_agrees(planner, "PyInterpreterState_Head", REG_NONE,
                           python->runtime + layout->runtime_interpreters) &&
           accessor_agrees(planner, "PyInterpreterState_Next", first, layout->interpreter_next) &&
           accessor_agrees(planner, "PyInterpreterState_ThreadHead", first,
                           layout->interpreter_threads) &&
           accessor_agrees(planner, "PyThreadState_Next", first, layout->thread_next);
}

static void add_evaluator_part(GArray *parts, const struct range *part)
{
    array_each(struct range, known, parts)
        if (known->start == part->start)
            return;
    if (parts->len < MAX_EVALUATOR_PARTS)
        g_array_append_vals(parts, part, 1);
}

// Compilers move its colder code elsewhere. That is jumped to with the frame still in place, which
// a tail call is not.
static void find_evaluator(struct planner *planner)
{
    const struct symbol *symbol = image_find(planner->image, "_PyEval_EvalFrameDefault");
    const struct range *first = symbol ? cfi_function_at(planner->cfi, symbol->address) : nullptr;
    GArray *parts = planner->plan->evaluators;

    if (!first)
        return;
    add_evaluator_part(parts, first);
    const GArray *code = planner_function(planner, first->start);
    for (unsigned i = 0; code && i < code->len; i++) {
        const struct instruction *jump = &g_array_index(code, struct instruction, i);
        uint64_t target = jump->to.value, end;
        if (!decode_is_direct_jump(jump))
            continue;
        const struct range *part = cfi_function_at(planner->cfi, target);
        struct unwind_rule rule = part && part != first ? cfi_rule_at(planner->cfi, target, &end)
                                                        : (struct unwind_rule){};
        if (rule.kind == RULE_FP || (rule.kind == RULE_SP && rule.cfa_offset > 8))
            add_evaluator_part(parts, part);
    }
}

// A compiler that guesses the target of a call compares with its address, and may inline it.
static bool may_be_inlined(struct planner *planner, uint64_t function)
{
    g_autoptr(GArray) mentions = planner_mentions(planner, function, MAX_MENTIONS);

    if (!mentions)
        return true;
    array_each(uint64_t, mention, mentions) {
        const GArray *code = planner_function(planner, *mention);
        const struct instruction *instruction = code ? decode_covering(code, *mention) : nullptr;
        if (instruction ? planner_names(instruction, function)
                        : planner_is_blind_at(planner, *mention))
            return true;
    }
    return false;
}

static bool add_dealloc_site(struct planner *planner, uint64_t function)
{
    unsigned count = planner->plan->sites->len;
    struct site site;
    uint64_t address = entry_site(planner, function, (struct signature){}, &site);

    if (!address || !count || may_be_inlined(planner, function))
        return false;
    site.layer = g_array_index(planner->plan->sites, struct planned_site, 0).site.layer;
    site.flags = SITE_FREES_CODE;
    planner_add_site(planner, address, "code_dealloc", site);
    return planner->plan->sites->len > count;
}

// The library, or a program that does nothing but start it. In any other, some code is its own.
static bool is_only_interpreter(struct planner *planner)
{
    const struct symbol *start = image_find(planner->image, "Py_BytesMain");
    g_autoptr(GPtrArray) sonames = image_dynamic_strings(planner->image, DT_SONAME);
    const GArray *entry = planner_function(planner, image_entry(planner->image));
    struct flow flow;

    if (sonames->len)
        return g_str_has_prefix(sonames->pdata[0], "libpython");
    if (!start || !entry)
        return false;
    flow_start(&flow, planner->image);
    array_each(struct instruction, instruction, entry)
        if (instruction->op < OP_CALL)
            flow_step(&flow, instruction);
    struct value main = flow.registers[argument_register(0)];
    return value_is_fixed(main, false) &&
           entry_resolve(planner, main.is.constant) == start->address;
}

// Returns why it cannot be done, or null.
static const char *plan_frames(struct planner *planner, struct python_version version)
{
    const struct symbol *runtime = image_find(planner->image, "_PyRuntime");
    const struct symbol *code_type = image_find(planner->image, "PyCode_Type");
    struct python python = {.runtime = runtime ? runtime->address : 0};
    bool is_right = false;

    // The table that it publishes has itself changed within a version.
    for (int published = 1; published >= 0 && !is_right; published--) {
        if (!python_layout_of(planner->image, version, published, &python.layout))
            return "heapsnoop does not know this version of Python";
        is_right = runtime && code_type && layout_is_right(planner, &python);
    }
    uint64_t dealloc;
    if (!is_right ||
        !image_pointer(planner->image, code_type->address + python.layout.type_dealloc, &dealloc))
        return "this Python's structures are not those of its version (a debug or patched build?)";
    find_evaluator(planner);
    if (!planner->plan->evaluators->len)
        return "this Python's evaluator has no unwind table";
    python.code_dealloc = dealloc;
    python.sees_deallocs = add_dealloc_site(planner, dealloc);
    planner->plan->interpreters.python = python;
    planner->plan->rule_flags |= is_only_interpreter(planner) ? RULE_INTERPRETER : 0;
    return nullptr;
}

void plan_python_frames(struct planner *planner)
{
    struct python_version version;

    if (image_find(planner->image, "PyInit__greenlet"))
        planner->plan->rule_flags |= RULE_COROUTINE;
    if (!python_version_of(planner->image, &version))
        return;
    planner->plan->runtime = python_version_name(version);
    planner->plan->frames_gap =
        (struct frames_gap){plan_frames(planner, version), "python_frames", "3.9 to 3.15"};
}
