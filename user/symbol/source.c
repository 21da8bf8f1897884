#include "symbol/source.h"

#include "base/scope.h"
#include "base/text.h"
#include "symbol/qualifier.h"
#include "symbol/scopes.h"
#include "symbol/spans.h"

#include <dwarf.h>

struct unit {
    Dwarf_Die entry;
    Scopes *scopes;     // null until it is needed
    Dwarf_Files *files; // null if it has no lines
};

struct source {
    struct sections own, alt;
    struct allowance allowance;
    struct unit_reader reader;
    Qualifier *qualifier;
    GArray *units;
    GArray *spans;     // of the units
    GHashTable *paths; // interned, by the address of libdw's
};

// Several units can claim one inline function. The linker keeps the first, so that ranks highest.
static unsigned rank(unsigned index)
{
    return UINT_MAX - index;
}

static bool is_in_info(const Source *source, const Dwarf_Die *entry)
{
    return (uintptr_t)entry->addr - (uintptr_t)source->own.info->d_buf < source->own.info->d_size;
}

// From the units' own ranges, since clang and rustc write no .debug_aranges.
static void list_units(Source *source)
{
    struct unit unit = {};
    Dwarf_CU *at = nullptr;
    uint8_t type;

    allowance_resume(&source->allowance);
    while (allowance_charge(&source->allowance) &&
           !dwarf_get_units(source->own.dwarf, at, &at, nullptr, &type, &unit.entry, nullptr))
        if ((type == DW_UT_compile || type == DW_UT_skeleton) && is_in_info(source, &unit.entry) &&
            scopes_add_ranges(&source->reader, &unit.entry, source->spans,
                              rank(source->units->len)))
            g_array_append_val(source->units, unit);
    spans_seal(source->spans);
}

Source *source_open(int fd, int alt, const GArray *code)
{
    Source *source = g_new0(Source, 1);

    source->reader = (struct unit_reader){&source->own, code, &source->allowance};
    source->qualifier = qualifier_new(&source->allowance);
    source->units = g_array_new(false, false, sizeof(struct unit));
    source->spans = spans_new();
    source->paths = g_hash_table_new(nullptr, nullptr);
    sections_open(&source->own, fd);
    if (!source->own.info)
        return source;
    sections_open(&source->alt, alt);
    if (source->alt.dwarf)
        dwarf_setalt(source->own.dwarf, source->alt.dwarf);
    list_units(source);
    return source;
}

void source_free(Source *source)
{
    if (!source)
        return;
    array_each(struct unit, unit, source->units)
        scopes_free(unit->scopes);
    g_array_unref(source->units);
    g_array_unref(source->spans);
    g_hash_table_unref(source->paths);
    qualifier_free(source->qualifier);
    sections_close(&source->own);
    sections_close(&source->alt);
    g_free(source);
}

static struct unit *unit_at(Source *source, uint64_t address)
{
    const struct span *span = spans_find(source->spans, address);
    struct unit *unit =
        span ? &g_array_index(source->units, struct unit, rank(span->value)) : nullptr;
    Dwarf_Lines *lines;
    size_t count;

    if (!unit || unit->scopes)
        return unit;
    if (sections_vet_lines(&source->own, &unit->entry) &&
        !dwarf_getsrclines(&unit->entry, &lines, &count))
        dwarf_getsrcfiles(&unit->entry, &unit->files, nullptr);
    unit->scopes = scopes_read(&source->reader, &unit->entry);
    // With some scopes missing, a line would be shown beside the wrong function.
    return source->allowance.is_spent ? nullptr : unit;
}

static const char *full_path(Source *source, struct unit *unit, const char *path)
{
    const char *name = path ? g_hash_table_lookup(source->paths, path) : nullptr;
    if (name || !path)
        return name;

    // A distribution's builds make the directory relative, and libdw has then put it in already.
    Dwarf_Attribute attribute;
    const char *folder = dwarf_formstring(dwarf_attr(&unit->entry, DW_AT_comp_dir, &attribute));
    folder = folder && *folder == '/' ? folder : nullptr;
    g_autofree char *full =
        folder || *path == '/' ? g_canonicalize_filename(path, folder) : nullptr;
    name = text_name(full ? full : path);
    g_hash_table_insert(source->paths, (void *)path, (void *)name);
    return name;
}

static struct origin place_of_code(Source *source, struct unit *unit, uint64_t address)
{
    Dwarf_Line *row = unit->files ? dwarf_getsrc_die(&unit->entry, address) : nullptr;
    int line;

    if (!row || dwarf_lineno(row, &line))
        return (struct origin){};
    return (struct origin){.file = full_path(source, unit, dwarf_linesrc(row, nullptr, nullptr)),
                           .line = MAX(line, 0)};
}

static struct origin place_of_call(Source *source, struct unit *unit, Dwarf_Die *call)
{
    Dwarf_Attribute attribute;
    Dwarf_Word file, line = 0;

    if (!unit->files || dwarf_formudata(dwarf_attr(call, DW_AT_call_file, &attribute), &file))
        return (struct origin){};
    dwarf_formudata(dwarf_attr(call, DW_AT_call_line, &attribute), &line);
    const char *path = full_path(source, unit, dwarf_filesrc(unit->files, file, nullptr, nullptr));
    return (struct origin){.file = path, .line = path ? line : 0};
}

// From the start of the piece that holds it, as with the symbol of a cold part.
static uint64_t displacement_in(Dwarf_Die *function, uint64_t address)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(function, at, &base, &start, &end)) > 0;)
        if (address >= start && address < end)
            return address - start;
    return 0;
}

unsigned source_find(Source *source, uint64_t address, bool wants_name,
                     struct origin origins[MAX_INLINED + 1])
{
    allowance_resume(&source->allowance);
    struct unit *unit = source->allowance.is_spent ? nullptr : unit_at(source, address);
    struct scope *scope = unit ? scopes_find(unit->scopes, address) : nullptr;
    struct origin *origin = origins;

    *origin = unit ? place_of_code(source, unit, address) : (struct origin){};
    for (; scope && scope->caller; scope = scopes_caller(unit->scopes, scope)) {
        // A call that cannot be shown is left out, with its line.
        if (origin < origins + MAX_INLINED &&
            (origin->function = qualifier_name(source->qualifier, &scope->entry)))
            origin++;
        *origin = place_of_call(source, unit, &scope->entry);
    }
    if (scope && wants_name &&
        (origin->function = qualifier_name(source->qualifier, &scope->entry)))
        origin->displacement = displacement_in(&scope->entry, address);
    allowance_charge(&source->allowance);
    return origin - origins + 1;
}

size_t source_bytes(const Source *source)
{
    return source->own.bytes + source->alt.bytes + source->allowance.bytes;
}

bool source_is_cut_short(const Source *source)
{
    return source->own.is_too_large || source->alt.is_too_large || source->allowance.is_spent;
}
