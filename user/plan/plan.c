#include "plan/planner.h"

#include "base/scope.h"

#define MAX_DECODED_BYTES (4 << 20)
#define MAX_SEARCHED_BYTES (1 << 30)

// Runtimes whose own heap passes through no function that we probe.
static const struct {
    const char *runtime;
    const char *section;
    const char *symbol;
    const char *gap;
} foreign_heaps[] = {
    {"go", ".go.buildinfo", nullptr, "the Go heap is not covered; use Go's pprof"},
    {"jvm", nullptr, "JVM_GC", "the Java heap is not covered, only the JVM's own allocations"},
};

static void free_code(void *code)
{
    if (code)
        g_array_unref(code);
}

const GArray *planner_function(struct planner *planner, uint64_t address)
{
    const struct range *function = cfi_function_at(planner->cfi, address);
    void *code = nullptr;

    if (function && !g_hash_table_lookup_extended(planner->functions, function, nullptr, &code) &&
        planner->decoded_bytes < MAX_DECODED_BYTES) {
        planner->decoded_bytes += function->end - function->start;
        code = decode_function(planner->decoder, *function);
        g_hash_table_insert(planner->functions, (void *)function, code);
    }
    return code;
}

bool planner_is_blind_at(struct planner *planner, uint64_t address)
{
    return cfi_function_at(planner->cfi, address) && !planner_function(planner, address);
}

GArray *planner_mentions(struct planner *planner, uint64_t target, unsigned most)
{
    g_autoptr(GArray) mentions = g_array_new(false, false, sizeof(uint64_t));

    array_each(struct range, code, image_code_ranges(planner->image))
        if (code->end - code->start >= MAX_SEARCHED_BYTES ||
            !decode_add_mentions(planner->image, *code, target, most, mentions))
            return nullptr;
    return g_steal_pointer(&mentions);
}

bool planner_add_site(struct planner *planner, uint64_t address, const char *function,
                      struct site site)
{
    struct planned_site planned = {site, g_intern_string(function), 0, 0};
    struct instruction instruction;
    uint64_t offset;
    bool is_code = false;

    array_each(struct range, code, image_code_ranges(planner->image))
        is_code |= address >= code->start && address < code->end;
    if (!address || !is_code || !image_offset_of(planner->image, address, &offset) ||
        offset > UINT32_MAX || !decode(planner->decoder, address, &instruction) ||
        !image_read(planner->image, address, &planned.first_byte, 1) ||
        planned.first_byte == BREAKPOINT_BYTE || planner->plan->sites->len >= MAX_SITES_PER_FILE) {
        planner->plan->gap = "an allocation function cannot be probed, so counts are short";
        return false;
    }
    array_each(struct planned_site, other, planner->plan->sites)
        if (other->site.place.at == offset)
            return true;
    planned.site.place.at = offset;
    planned.site.flags |= instruction.emulated || site.probe ? 0 : SITE_STEPPED;
    g_array_append_val(planner->plan->sites, planned);
    if (!site.probe)
        planner->plan->layers |= LAYER_BIT(site.layer) & ~LAYER_BIT(LAYER_MMAP);
    return true;
}

void planner_add_inner_call(struct planner *planner, const struct instruction *call)
{
    uint64_t offset;

    if (planner->plan->inner_calls->len >= MAX_INNER_CALLS_PER_FILE)
        planner->plan->gap =
            "its allocator makes too many calls of its own, so some may count twice";
    else if (image_offset_of(planner->image, call->next - 1, &offset) && offset <= UINT32_MAX)
        g_array_append_val(planner->plan->inner_calls, (uint32_t){offset});
}

bool planner_names(const struct instruction *instruction, uint64_t address)
{
    const struct place *from = &instruction->from;
    bool is_fixed = from->kind == PLACE_MEMORY && from->base == REG_NONE && from->index == REG_NONE;
    return (uint64_t)from->value == address &&
           (instruction->op == OP_ADDRESS ? is_fixed : from->kind == PLACE_CONSTANT);
}

static void note_foreign_heap(Image *image, struct plan *plan)
{
    for (size_t i = 0; i < G_N_ELEMENTS(foreign_heaps); i++) {
        GElf_Shdr header;
        if (foreign_heaps[i].section
                ? image_section(image, foreign_heaps[i].section, &header) != nullptr
                : image_find(image, foreign_heaps[i].symbol) != nullptr) {
            plan->runtime = foreign_heaps[i].runtime;
            plan->gap = foreign_heaps[i].gap;
        }
    }
}

struct plan *plan_file(Image *image, Cfi *cfi, unsigned flags)
{
    g_autoptr(Decoder) decoder = decoder_open(image);
    struct plan *plan = g_new0(struct plan, 1);
    g_autoptr(GHashTable) functions = g_hash_table_new_full(nullptr, nullptr, nullptr, free_code);
    struct planner planner = {image, cfi, decoder, plan, functions, flags & PLAN_FOLLOWS, 0, 0};

    plan->sites = g_array_new(false, false, sizeof(struct planned_site));
    plan->inner_calls = g_array_new(false, false, sizeof(uint32_t));
    plan->evaluators = g_array_new(false, false, sizeof(struct range));
    plan->hook_targets = g_array_new(false, false, sizeof(struct hook_target));
    plan->is_sampler = flags & PLAN_SAMPLER;
    note_foreign_heap(image, plan);
    plan_pymalloc(&planner);
    plan_python_frames(&planner);
    plan_ruby(&planner);
    plan_native_allocator(&planner);
    plan_usdt(&planner);
    return plan;
}

void plan_free(struct plan *plan)
{
    if (!plan)
        return;
    g_array_unref(plan->sites);
    g_array_unref(plan->inner_calls);
    g_array_unref(plan->evaluators);
    g_array_unref(plan->hook_targets);
    g_free(plan);
}
