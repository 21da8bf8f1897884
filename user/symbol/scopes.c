#include "symbol/scopes.h"

#include "base/scope.h"
#include "symbol/spans.h"

#include <dwarf.h>

#define MAX_NESTING 512

// Scopes are numbered from 1 in the order of their entries, so an inner one has the higher number.
struct scopes {
    GArray *all;
    GArray *spans;
};

// A linker leaves the entries of the code that it drops, with an address of 0, 1 or -1.
static bool is_code(const GArray *code, uint64_t address)
{
    array_each(struct range, range, code)
        if (address > 1 && address >= range->start && address < range->end)
            return true;
    return false;
}

bool scopes_add_ranges(const struct unit_reader *reader, Dwarf_Die *entry, GArray *spans,
                       unsigned value)
{
    unsigned before = spans->len;
    Dwarf_Addr base, start, end;

    for (ptrdiff_t at = 0; (at = dwarf_ranges(entry, at, &base, &start, &end)) > 0 &&
                           allowance_charge(reader->allowance);)
        if (start < end && is_code(reader->code, start))
            spans_add(spans, start, end, value);
    return spans->len > before;
}

// Where an entry stands.
struct context {
    unsigned scope; // or 0
    unsigned nesting;
    bool is_in_function;
};

// Returns the scope that the entry's children are in.
static unsigned add_scope(Scopes *scopes, const struct unit_reader *reader, Dwarf_Die *entry,
                          unsigned caller)
{
    if (!(dwarf_hasattr(entry, DW_AT_low_pc) || dwarf_hasattr(entry, DW_AT_ranges)) ||
        !scopes_add_ranges(reader, entry, scopes->spans, scopes->all->len + 1))
        return caller;
    g_array_append_val(scopes->all, ((struct scope){*entry, caller}));
    return scopes->all->len;
}

// Returns whether there may be code among its children, and makes the context theirs.
static bool read_entry(Scopes *scopes, const struct unit_reader *reader, Dwarf_Die *entry,
                       struct context *context)
{
    context->nesting++;
    switch (dwarf_tag(entry)) {
    case DW_TAG_subprogram:
        context->scope = add_scope(scopes, reader, entry, 0);
        context->is_in_function = true;
        return true;
    case DW_TAG_inlined_subroutine:
        // With no scope around it, it is in a function that was dropped.
        context->scope = context->scope ? add_scope(scopes, reader, entry, context->scope) : 0;
        return true;
    case DW_TAG_class_type:
    case DW_TAG_structure_type:
    case DW_TAG_union_type:
    case DW_TAG_enumeration_type:
        // Types are most of a unit. Only GCC gives a way past them, and it puts code in none but
        // those of a function, such as a lambda's.
        return context->is_in_function || !dwarf_hasattr(entry, DW_AT_sibling);
    case DW_TAG_lexical_block:
    case DW_TAG_try_block:
    case DW_TAG_catch_block:
    case DW_TAG_namespace:
    case DW_TAG_module:
        return true;
    default:
        return false;
    }
}

// Returns the zero that ends them, or null. Going on from there saves dwarf_siblingof() from
// reading them all again at each level, as it must where LLVM has left it no pointer.
static uint8_t *read_children(Scopes *scopes, const struct unit_reader *reader, Dwarf_Die *parent,
                              struct context context)
{
    const Elf_Data *info = reader->sections->info;
    Dwarf_Die entry, next;

    if (context.nesting > MAX_NESTING || dwarf_child(parent, &entry))
        return nullptr;
    for (; allowance_charge(reader->allowance); entry = next) {
        struct context inner = context;
        uint8_t *end = read_entry(scopes, reader, &entry, &inner)
                           ? read_children(scopes, reader, &entry, inner)
                           : nullptr;
        if (end && end + 1 < (uint8_t *)info->d_buf + info->d_size) {
            if (!end[1])
                return end + 1;
            next = (Dwarf_Die){.addr = end + 1, .cu = entry.cu};
        } else {
            int status = dwarf_siblingof(&entry, &next);
            if (status)
                return status > 0 ? next.addr : nullptr;
        }
    }
    return nullptr;
}

Scopes *scopes_read(const struct unit_reader *reader, Dwarf_Die *unit)
{
    Scopes *scopes = g_new(Scopes, 1);
    scopes->all = g_array_new(false, false, sizeof(struct scope));
    scopes->spans = spans_new();
    read_children(scopes, reader, unit, (struct context){});
    spans_seal(scopes->spans);
    return scopes;
}

void scopes_free(Scopes *scopes)
{
    if (!scopes)
        return;
    g_array_unref(scopes->all);
    g_array_unref(scopes->spans);
    g_free(scopes);
}

static struct scope *numbered(const Scopes *scopes, unsigned number)
{
    return number ? &g_array_index(scopes->all, struct scope, number - 1) : nullptr;
}

struct scope *scopes_find(const Scopes *scopes, uint64_t address)
{
    const struct span *span = spans_find(scopes->spans, address);
    return numbered(scopes, span ? span->value : 0);
}

struct scope *scopes_caller(const Scopes *scopes, const struct scope *scope)
{
    return numbered(scopes, scope->caller);
}
