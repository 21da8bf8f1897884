#include "runtime/ruby.h"

#include <string.h>

#define MAX_VERSION 99
#define NESTED " in "

static const struct {
    struct ruby_version version;
    struct ruby_layout layout;
} known_versions[] = {
#include "runtime/ruby_layouts.inc"
};

bool ruby_version_of(Image *image, struct ruby_version *version)
{
    const struct symbol *symbol = image_find(image, "ruby_api_version");
    uint32_t numbers[2] = {};

    if (symbol)
        image_read(image, symbol->address, numbers, sizeof(numbers));
    *version = MAX(numbers[0], numbers[1]) <= MAX_VERSION
                   ? (struct ruby_version){numbers[0], numbers[1]}
                   : (struct ruby_version){};
    return symbol && image_find(image, "rb_gc_count");
}

const char *ruby_version_name(struct ruby_version version)
{
    g_autofree char *name = g_strdup_printf("rb%u.%u", version.major, version.minor);
    return g_intern_string(version.major ? name : "ruby");
}

bool ruby_layout_of(struct ruby_version version, struct ruby_layout *layout)
{
    for (size_t i = 0; i < G_N_ELEMENTS(known_versions); i++) {
        if (known_versions[i].version.major == version.major &&
            known_versions[i].version.minor == version.minor) {
            *layout = known_versions[i].layout;
            return true;
        }
    }
    return false;
}

char *ruby_qualify(const char *label, const char *owner, bool is_singleton)
{
    const char *nested = g_strrstr(label, NESTED);
    const char *method = nested ? nested + strlen(NESTED) : label;

    // What is evaluated in a method has labels such as "block in <compiled>".
    if (!owner || (method[0] == '<' && g_ascii_isalpha(method[1])))
        return g_strdup(label);
    return g_strdup_printf("%.*s%s%c%s", (int)(method - label), label, owner,
                           is_singleton ? '.' : '#', method);
}

const char *ruby_usual_label(unsigned kind)
{
    return kind == CONTROL_EVAL >> CONTROL_KIND_BIT  ? "<main>"
           : kind == CONTROL_TOP >> CONTROL_KIND_BIT ? "<top (required)>"
                                                     : nullptr;
}

bool ruby_is_builtin(const char *file)
{
    return g_str_has_prefix(file, "<internal:");
}
