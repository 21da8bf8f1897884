// Plans the walk of CRuby's frames. What it needs is local to the interpreter, and so is gone from
// a stripped file; all of it is found in the code of exported functions instead.
#include "plan/flow.h"
#include "plan/planner.h"

#include "base/scope.h"
#include "runtime/ruby.h"

#define MAX_ACCESSOR_INSTRUCTIONS 24
#define MAX_CALL_DEPTH 2
#define NAMES_AFTER_COUNT 16 // in the table of symbols
#define GLIBC_TLS_STRIDE 16
#define MUSL_TLS_STRIDE 8

// Empty if there is no such function.
static const GArray *code_of(struct planner *planner, const char *name)
{
    static const GArray none;
    const struct symbol *symbol = image_find(planner->image, name);
    const GArray *code =
        symbol ? planner_function(planner, entry_resolve(planner, symbol->address)) : nullptr;
    return code ? code : &none;
}

// Where a call or a jump leads outside its own function, or 0.
static uint64_t callee_of(struct planner *planner, const struct instruction *instruction)
{
    uint64_t target = instruction->op == OP_CALL || instruction->op == OP_JUMP
                          ? decode_target(planner->decoder, instruction)
                          : 0;
    bool is_own = cfi_function_at(planner->cfi, target) ==
                  cfi_function_at(planner->cfi, instruction->address);
    return target && !is_own ? entry_resolve(planner, target) : 0;
}

static uint64_t tail_callee(struct planner *planner, const GArray *code)
{
    array_each(struct instruction, instruction, code)
        if (instruction->op == OP_JUMP && callee_of(planner, instruction))
            return callee_of(planner, instruction);
    return 0;
}

static bool is_field(const struct place *place)
{
    return place->kind == PLACE_MEMORY && place->base != REG_NONE && place->base != REG_STACK;
}

static bool is_variable(const struct place *place)
{
    return place->kind == PLACE_MEMORY && place->base == REG_NONE && place->index == REG_NONE;
}

static bool uses_offset(struct planner *planner, const GArray *code, int64_t offset, int depth)
{
    if (!code || (planner->followed += code->len) > MAX_FOLLOWED)
        return false;
    array_each(struct instruction, instruction, code) {
        uint64_t callee = depth ? callee_of(planner, instruction) : 0;
        if ((is_field(&instruction->from) && instruction->from.value == offset) ||
            (is_field(&instruction->to) && instruction->to.value == offset) ||
            (callee && uses_offset(planner, planner_function(planner, callee), offset, depth - 1)))
            return true;
    }
    return false;
}

static bool layout_is_right(struct planner *planner, const struct ruby_layout *layout)
{
    const struct {
        const char *function;
        uint16_t offset;
    } facts[] = {
        {"rb_block_given_p", CONTEXT_FRAME * 8},
        {"rb_iseq_path", layout->iseq_body},
        {"rb_iseq_path", layout->body_path},
        {"rb_iseq_label", layout->body_label},
        {"rb_iseq_line_no", layout->body_lines},
        {"rb_iseq_line_no", layout->body_line_count},
        {"rb_iseq_line_no", layout->body_line_index},
        {"rb_frame_method_id_and_class", layout->method_owner},
        {"rb_frame_method_id_and_class", layout->definition_name},
        {"rb_class_attached_object", layout->class_attached},
        {"rb_mod_name", layout->class_extension},
        {"rb_mod_name", layout->extension_table},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(facts); i++)
        if (facts[i].offset != ABSENT && !uses_offset(planner, code_of(planner, facts[i].function),
                                                      facts[i].offset, MAX_CALL_DEPTH))
            return false;
    return true;
}

// What a function with no branches reads on its way from a variable.
struct route {
    uint64_t variable;
    unsigned length;
    int64_t offsets[2];
};

static bool follow_route(struct planner *planner, uint64_t address, struct route *route, int depth)
{
    struct instruction instruction = {.next = address};
    struct flow flow;

    flow_start(&flow, planner->image);
    for (int i = 0;
         i < MAX_ACCESSOR_INSTRUCTIONS && decode(planner->decoder, instruction.next, &instruction);
         i++) {
        uint64_t callee = callee_of(planner, &instruction);
        struct value value = flow_value(&flow, &instruction.from);
        if (callee && (!depth || !follow_route(planner, callee, route, depth - 1)))
            return false;
        if (instruction.op >= OP_CALL && !(callee && instruction.op == OP_CALL))
            return instruction.returns || callee;
        if (!route->variable && instruction.op == OP_MOVE && value_is_fixed(value, true))
            route->variable = value.is.constant;
        else if (route->variable && is_field(&instruction.from) && route->length++ < 2)
            route->offsets[route->length - 1] = instruction.from.value;
        flow_step(&flow, &instruction);
    }
    return false;
}

// Its variable is 0 unless it reads so many fields.
static struct route route_of(struct planner *planner, const char *name, unsigned length)
{
    const struct symbol *symbol = image_find(planner->image, name);
    struct route route = {};
    bool is_found = symbol && follow_route(planner, symbol->address, &route, MAX_CALL_DEPTH);

    return is_found && route.length == length && (route.offsets[0] | route.offsets[1]) >> 16 == 0
               ? route
               : (struct route){};
}

// The library passes the address of an index to __tls_get_addr, and reads through the result.
static bool find_context(struct planner *planner, struct ruby *ruby)
{
    g_autoptr(GPtrArray) needed = image_dynamic_strings(planner->image, DT_NEEDED);
    bool has_called = false;

    ruby->tls_stride = g_ptr_array_find_with_equal_func(needed, "libc.so.6", g_str_equal, nullptr)
                           ? GLIBC_TLS_STRIDE
                           : MUSL_TLS_STRIDE;
    array_each(struct instruction, instruction, code_of(planner, "rb_block_given_p")) {
        const struct place *from = &instruction->from;
        if (has_called && is_field(from)) {
            ruby->tls_offset = from->value;
            return ruby->tls_index && from->base == REG_RESULT && from->value >= 0;
        }
        if (instruction->op == OP_ADDRESS && is_variable(from) &&
            instruction->to.base == argument_register(0))
            ruby->tls_index = from->value;
        has_called |= instruction->op == OP_CALL;
    }
    return false;
}

// The search for a symbol's name compares with the count of all, and then loads their array.
static uint64_t find_names(struct planner *planner)
{
    const GArray *code = code_of(planner, "rb_id2str");
    const GArray *inner = planner_function(planner, tail_callee(planner, code));
    uint64_t count = 0;

    array_each(struct instruction, instruction, inner ? inner : code) {
        const struct place *place =
            is_variable(&instruction->to) ? &instruction->to : &instruction->from;
        if (is_variable(place) && place->size == 4)
            count = place->value;
        else if (is_variable(place) && count && (uint64_t)place->value == count + NAMES_AFTER_COUNT)
            return place->value;
    }
    return 0;
}

static uint64_t find_classpath_id(struct planner *planner)
{
    array_each(struct instruction, instruction, code_of(planner, "rb_mod_name"))
        if (instruction->op == OP_MOVE && is_variable(&instruction->from) &&
            instruction->to.base == argument_register(1))
            return instruction->from.value;
    return 0;
}

static bool find_variables(struct planner *planner, struct ruby *ruby)
{
    struct route collections = route_of(planner, "rb_gc_count", 2);
    struct route shapes = route_of(planner, "rb_shape_get_shape_by_id", 1);

    ruby->vm = collections.variable;
    ruby->vm_heap = collections.offsets[0];
    ruby->heap_collections = collections.offsets[1];
    ruby->vm_shapes = shapes.offsets[0];
    ruby->names = find_names(planner);
    ruby->classpath_id = find_classpath_id(planner);
    return ruby->vm && ruby->names && find_context(planner, ruby) &&
           (ruby->layout.class_name != ABSENT || ruby->classpath_id) &&
           (ruby->layout.class_variables == ABSENT || shapes.variable == ruby->vm);
}

static const struct range *find_evaluator(struct planner *planner)
{
    const struct symbol *symbol = image_find(planner->image, "rb_vm_exec");
    return cfi_function_at(planner->cfi,
                           symbol ? symbol->address
                                  : tail_callee(planner, code_of(planner, "rb_iseq_eval")));
}

// A program that has Ruby linked in has code of its own too.
static bool is_only_interpreter(const Image *image)
{
    g_autoptr(GPtrArray) sonames = image_dynamic_strings(image, DT_SONAME);
    return sonames->len && g_str_has_prefix(sonames->pdata[0], "libruby");
}

// Returns why it cannot be done, or null.
static const char *plan_frames(struct planner *planner, struct ruby ruby)
{
    const struct range *evaluator = find_evaluator(planner);

    if (image_dynamic_slot(planner->image, DT_DEBUG))
        return "this Ruby was built without --enable-shared";
    if (!evaluator || !find_variables(planner, &ruby))
        return "this Ruby was built in a way that hides its threads or its symbols";
    array_each(struct range, code, image_code_ranges(planner->image)) {
        if (evaluator->start >= code->start && evaluator->start < code->end) {
            ruby.code_start = code->start;
            ruby.code_bytes = code->end - code->start;
        }
    }
    g_array_append_vals(planner->plan->evaluators, evaluator, 1);
    planner->plan->interpreters.ruby = ruby;
    planner->plan->rule_flags |= is_only_interpreter(planner->image) ? RULE_INTERPRETER : 0;
    return nullptr;
}

void plan_ruby(struct planner *planner)
{
    struct plan *plan = planner->plan;
    struct ruby_version version;
    struct ruby ruby = {};

    if (!ruby_version_of(planner->image, &version))
        return;
    bool is_known = ruby_layout_of(version, &ruby.layout);
    bool is_right = is_known && layout_is_right(planner, &ruby.layout);
    const char *cause =
        !is_known ? "heapsnoop does not know this version of Ruby"
        : !is_right
            ? "this Ruby's structures are not those of its version (a debug or patched build?)"
            : plan_frames(planner, ruby);

    plan->runtime = ruby_version_name(version);
    plan->frames_gap = (struct frames_gap){cause, "ruby_frames", "3.1 to 4.0"};
    plan_slots(planner, is_right ? ruby.layout.slot_pools : 0);
}
