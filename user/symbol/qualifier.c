#include "symbol/qualifier.h"

#include "base/scope.h"
#include "base/text.h"
#include "symbol/demangle.h"

#include <dwarf.h>
#include <glib.h>
#include <string.h>

#define MAX_REFERENCES 16
#define MAX_NESTING 64

struct qualifier {
    struct allowance *allowance;
    GHashTable *names;    // by the address of an entry, or of a symbol, which many units can share
    GHashTable *children; // by an entry's address, theirs in order
    GHashTable *keeper;   // of the names
    unsigned overruns;
};

Qualifier *qualifier_new(struct allowance *allowance)
{
    Qualifier *qualifier = g_new0(Qualifier, 1);
    qualifier->allowance = allowance;
    qualifier->names = g_hash_table_new(nullptr, nullptr);
    qualifier->keeper = text_keeper_new();
    qualifier->children =
        g_hash_table_new_full(nullptr, nullptr, nullptr, (GDestroyNotify)g_ptr_array_unref);
    return qualifier;
}

void qualifier_free(Qualifier *qualifier)
{
    if (!qualifier)
        return;
    g_hash_table_unref(qualifier->names);
    g_hash_table_unref(qualifier->children);
    g_hash_table_unref(qualifier->keeper);
    g_free(qualifier);
}

static bool follow(Dwarf_Die *entry, unsigned reference)
{
    Dwarf_Attribute attribute;
    Dwarf_Die target;

    if (!dwarf_formref_die(dwarf_attr(entry, reference, &attribute), &target))
        return false;
    *entry = target;
    return true;
}

// Only a declaration stands inside its namespace or class.
static Dwarf_Die declaration_of(Dwarf_Die entry)
{
    for (int i = 0; i < MAX_REFERENCES; i++)
        if (!follow(&entry, DW_AT_abstract_origin) && !follow(&entry, DW_AT_specification) &&
            !follow(&entry, DW_AT_signature))
            break;
    return entry;
}

static const GPtrArray *children_of(Qualifier *qualifier, Dwarf_Die *parent)
{
    GPtrArray *children = g_hash_table_lookup(qualifier->children, parent->addr);
    Dwarf_Die child;

    if (children)
        return children;
    children = g_ptr_array_new();
    g_hash_table_insert(qualifier->children, parent->addr, children);
    for (int status = dwarf_child(parent, &child);
         !status && allowance_charge(qualifier->allowance);
         status = dwarf_siblingof(&child, &child))
        g_ptr_array_add(children, child.addr);
    return children;
}

// Entries do not point to their parents, so this descends from the unit. False at the top level.
static bool find_parent(Qualifier *qualifier, Dwarf_Die *entry, Dwarf_Die *parent)
{
    if (!dwarf_diecu(entry, parent, nullptr, nullptr))
        return false;
    for (int nesting = 0; nesting < MAX_NESTING; nesting++) {
        const GPtrArray *children = children_of(qualifier, parent);
        unsigned before = count_leading(i, children->len, children->pdata[i] <= entry->addr);
        if (!before || children->pdata[before - 1] == entry->addr)
            return before && nesting;
        *parent = (Dwarf_Die){.addr = children->pdata[before - 1], .cu = entry->cu};
    }
    return false;
}

// In C it is an assembler's label, such as glibc's __GI___strdup.
static const char *mangled_name(Dwarf_Die *entry)
{
    Dwarf_Attribute attribute;
    const char *name =
        dwarf_formstring(dwarf_attr_integrate(entry, DW_AT_linkage_name, &attribute));
    if (!name)
        name = dwarf_formstring(dwarf_attr_integrate(entry, DW_AT_MIPS_linkage_name, &attribute));
    return name && demangle_applies(name) ? name : nullptr;
}

static bool is_in_c(Dwarf_Die *entry)
{
    Dwarf_Die unit;
    int language = dwarf_diecu(entry, &unit, nullptr, nullptr) ? dwarf_srclang(&unit) : -1;
    return language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
           language == DW_LANG_C11;
}

// What has none is spelt as by the demangler.
static const char *own_name(Dwarf_Die *entry)
{
    const char *name = dwarf_diename(entry);
    int tag = dwarf_tag(entry);

    if (name)
        return name;
    if (tag == DW_TAG_lexical_block)
        return "";
    return tag == DW_TAG_namespace ? "(anonymous namespace)" : "{unnamed type}";
}

static const char *demangled(Qualifier *qualifier, const char *symbol)
{
    const char *name = g_hash_table_lookup(qualifier->names, symbol);
    if (!name) {
        g_autofree char *text = demangle(symbol, &qualifier->overruns);
        name = text_keep(qualifier->keeper, text);
        g_hash_table_insert(qualifier->names, (void *)symbol, (void *)name);
    }
    return name;
}

static const char *full_name(Qualifier *qualifier, Dwarf_Die *entry, int nesting);

// GCC gives no symbol to what is local to its unit, so that is put together from its parents.
static const char *put_together(Qualifier *qualifier, Dwarf_Die *entry, int nesting)
{
    Dwarf_Die declaration = declaration_of(*entry), parent;
    const char *own = own_name(dwarf_hasattr(entry, DW_AT_name) ? entry : &declaration);
    const char *outer = nesting < MAX_NESTING && !is_in_c(&declaration) &&
                                find_parent(qualifier, &declaration, &parent)
                            ? full_name(qualifier, &parent, nesting + 1)
                            : "";
    g_autoptr(GString) text = g_string_new(outer);

    if (*outer && *own)
        g_string_append(text, "::");
    g_string_append_len(text, own, (gssize)strnlen(own, MAX_NAME));
    return text_keep(qualifier->keeper, g_string_truncate(text, MAX_NAME)->str);
}

static const char *full_name(Qualifier *qualifier, Dwarf_Die *entry, int nesting)
{
    const char *name = g_hash_table_lookup(qualifier->names, entry->addr);
    if (!name) {
        const char *symbol = dwarf_tag(entry) == DW_TAG_subprogram ? mangled_name(entry) : nullptr;
        name = symbol ? demangled(qualifier, symbol) : put_together(qualifier, entry, nesting);
        g_hash_table_insert(qualifier->names, entry->addr, (void *)name);
    }
    return name;
}

const char *qualifier_name(Qualifier *qualifier, Dwarf_Die *entry)
{
    Dwarf_Die function = *entry;

    follow(&function, DW_AT_abstract_origin);
    const char *name = g_hash_table_lookup(qualifier->names, function.addr);
    if (!name && (dwarf_diename(&function) || mangled_name(&function)))
        name = full_name(qualifier, &function, 0);
    return name && *name ? name : nullptr;
}
