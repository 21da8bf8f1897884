#include "unwind/table.h"

#include "base/clock.h"
#include "base/scope.h"

#include <string.h>

// libdw starts each function afresh for each row, which a hostile file could make endless.
#define TIME_LIMIT (5 * SECOND)
#define ENTRY_CODE_BYTES 128

static void add_row(GArray *rows, const Image *image, uint64_t address, struct unwind_rule rule)
{
    uint64_t offset;
    if (!image_offset_of(image, address, &offset) || offset > UINT32_MAX)
        return;
    struct unwind_row row = {offset, rule};
    struct unwind_row *last =
        rows->len ? &g_array_index(rows, struct unwind_row, rows->len - 1) : NULL;
    if (last && last->offset == offset)
        *last = row;
    else if (!last || (last->offset < offset && memcmp(&last->rule, &rule, sizeof(rule)) != 0))
        g_array_append_val(rows, row);
}

// The loader's entry point, below every constructor's stack, has no CFI in many releases.
static void add_gap(GArray *rows, const Image *image, struct range gap)
{
    uint64_t entry = image_entry(image);

    if (gap.start >= gap.end)
        return;
    add_row(rows, image, gap.start, (struct unwind_rule){.kind = RULE_NONE});
    if (entry >= gap.start && entry < gap.end && gap.end - entry <= ENTRY_CODE_BYTES)
        add_row(rows, image, entry, (struct unwind_rule){.kind = RULE_ROOT});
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
    int64_t deadline = clock_now() + TIME_LIMIT;
    uint64_t address = 0;

    array_each(struct range, function, cfi_functions(cfi)) {
        add_gap(rows, image, (struct range){address, function->start});
        address = MAX(address, function->start);
        while (address < function->end && rows->len < (1 << MAX_ROWS_LOG2) - 2 &&
               clock_now() < deadline) {
            uint64_t end;
            struct unwind_rule rule = cfi_rule_at(cfi, address, &end);
            rule.flags |= flags_of(function, evaluators);
            add_row(rows, image, address, rule);
            address = end > address ? MIN(end, function->end) : function->end;
        }
        if (address < function->end)
            break;
    }
    add_gap(rows, image, (struct range){address, UINT64_MAX});
    return rows;
}
