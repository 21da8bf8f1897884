#include "symbol/symbols.h"

#include "base/scope.h"
#include "symbol/demangle.h"

#include <string.h>

#define MAX_NAME_BYTES (512 << 20)
#define NAME_BYTES_PER_BYTE 4 // of the file

struct function {
    uint64_t offset;
    uint32_t size;
    uint32_t name; // in `names`
};

struct symbols {
    GArray *functions;
    GString *names;
};

// Of several names for one address, the one that a programmer would call comes first.
static int compare_functions(const void *left, const void *right, void *names)
{
    const struct function *a = left, *b = right;
    if (a->offset != b->offset)
        return COMPARE(a->offset, b->offset);
    const char *x = (char *)names + a->name, *y = (char *)names + b->name;
    int order = COMPARE(strspn(x, "_"), strspn(y, "_"));
    return order ? order : COMPARE(strlen(x), strlen(y));
}

static Symbols *read_table(Image *image, const Image *program)
{
    Symbols *symbols = g_new0(Symbols, 1);

    symbols->functions = g_array_new(false, false, sizeof(struct function));
    symbols->names = g_string_new(nullptr);
    if (!image)
        return symbols;
    // Any number of symbols can share one long name.
    size_t room = MIN(MAX_NAME_BYTES, NAME_BYTES_PER_BYTE * image_substance(image));
    array_each(struct symbol, symbol, image_symbols(image)) {
        struct function function = {.size = symbol->size, .name = symbols->names->len};
        if (!symbol->defined || !symbol->is_function || !symbol->size ||
            symbols->names->len > room ||
            !image_offset_of(program, symbol->address, &function.offset))
            continue;
        size_t length = strnlen(symbol->name, MAX_NAME);
        const char *version = memchr(symbol->name, '@', length);
        g_string_append_len(symbols->names, symbol->name,
                            version ? version - symbol->name : (gssize)length);
        g_string_append_c(symbols->names, '\0');
        g_array_append_val(symbols->functions, function);
    }
    g_array_sort_with_data(symbols->functions, compare_functions, symbols->names->str);
    return symbols;
}

Symbols *symbols_read(int fd)
{
    g_autoptr(Image) image = image_open(fd, nullptr);
    return read_table(image, image);
}

Symbols *symbols_read_debug(int fd, const Image *program)
{
    g_autoptr(Image) image = fd < 0 ? nullptr : image_open(fd, nullptr);
    return read_table(image, program);
}

void symbols_free(Symbols *symbols)
{
    if (!symbols)
        return;
    g_array_unref(symbols->functions);
    g_string_free(symbols->names, true);
    g_free(symbols);
}

size_t symbols_bytes(const Symbols *symbols)
{
    return symbols ? symbols->functions->len * sizeof(struct function) + symbols->names->len : 0;
}

// How many functions start before `offset`.
static unsigned count_before(const Symbols *symbols, uint64_t offset)
{
    return count_leading(i, symbols->functions->len,
                         g_array_index(symbols->functions, struct function, i).offset < offset);
}

const char *symbols_find(const Symbols *symbols, uint64_t offset, uint64_t *displacement)
{
    const struct function *functions = (void *)symbols->functions->data;
    unsigned count = count_before(symbols, offset + 1);
    if (!count)
        return nullptr;

    const struct function *function =
        &functions[count_before(symbols, functions[count - 1].offset)];
    if (offset - function->offset >= function->size)
        return nullptr;
    *displacement = offset - function->offset;
    return symbols->names->str + function->name;
}
