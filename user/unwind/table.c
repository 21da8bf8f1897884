#include "unwind/table.h"

#include "base/scope.h"
#include "unwind/infer.h"

#include <string.h>

static void add_row(GArray *rows, const Image *image, uint64_t address, struct unwind_rule rule)
{
    uint64_t offset;
    if (!image_offset_of(image, address, &offset) || offset > UINT32_MAX)
        return;
    struct unwind_row row = {offset, rule};
    struct unwind_row *last =
        rows->len ? &g_array_index(rows, struct unwind_row, rows->len - 1) : nullptr;
    if (last && last->offset == offset)
        *last = row;
    else if (last ? last->offset < offset && memcmp(&last->rule, &rule, sizeof(rule)) != 0
                  : rule.kind != RULE_NONE)
        g_array_append_val(rows, row);
}

// Fills a gap between functions with CFI. `next` counts the inferred rules that are dealt with.
static void add_gap(GArray *rows, const Image *image, struct range gap, const GArray *inferred,
                    unsigned *next)
{
    if (gap.start >= gap.end)
        return;
    add_row(rows, image, gap.start, (struct unwind_rule){.kind = RULE_NONE});
    for (; *next < inferred->len; ++*next) {
        const struct inferred_rule *found = &g_array_index(inferred, struct inferred_rule, *next);
        if (found->address >= gap.end)
            break;
        if (found->address >= gap.start)
            add_row(rows, image, found->address, found->rule);
    }
}

static uint8_t flags_of(const struct range *function, const GArray *evaluators)
{
    array_each(struct range, evaluator, evaluators)
        if (evaluator->start == function->start)
            return RULE_EVALUATOR;
    return 0;
}

GArray *unwind_table_build(const Image *image, Cfi *cfi, const GArray *evaluators)
{
    GArray *rows = g_array_new(false, false, sizeof(struct unwind_row));
    g_autoptr(GArray) inferred = infer_rules(image, cfi);
    unsigned next = 0, most_rows = (1 << MAX_ROWS_LOG2) - 2 - inferred->len;
    uint64_t address = 0;

    array_each(struct range, function, cfi_functions(cfi)) {
        add_gap(rows, image, (struct range){address, function->start}, inferred, &next);
        uint8_t flags = flags_of(function, evaluators);
        address = function->start;
        while (address < function->end && rows->len < most_rows) {
            uint64_t end;
            struct unwind_rule rule = cfi_rule_at(cfi, address, &end);
            rule.flags |= flags;
            add_row(rows, image, address, rule);
            address = end;
        }
        if (address < function->end)
            break;
    }
    add_gap(rows, image, (struct range){address, UINT64_MAX}, inferred, &next);
    return rows;
}
