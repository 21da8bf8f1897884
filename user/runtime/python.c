#include "runtime/python.h"

#include <string.h>

#define PUBLISHED_COOKIE "xdebugpy"
#define MEMBER_BYTES 40 // a PyMemberDef
#define MEMBER_OFFSET 16
#define MAX_MEMBERS 64

struct layouts {
    struct python_layout frames;
    struct python_heap_layout heap;
};

struct known_field {
    size_t place; // in struct layouts
    uint16_t value;
    uint16_t published_at; // in _PyRuntime, or 0
};

#define FIELD(name, value, published_at)                                                           \
    {offsetof(struct layouts, frames.name), value, published_at},
#define HEAP(name, value) {offsetof(struct layouts, heap.name), value, 0},
#define PYTHON(minor, is_free_threaded, ...)                                                       \
    {minor, is_free_threaded, (const struct known_field[]){__VA_ARGS__{SIZE_MAX, 0, 0}}},

static const struct known_version {
    unsigned minor;
    bool is_free_threaded;
    const struct known_field *fields;
} known_versions[] = {
#include "runtime/python_layouts.inc"
};

static uint64_t address_of(Image *image, const char *name)
{
    const struct symbol *symbol = image_find(image, name);
    return symbol ? symbol->address : 0;
}

static uint64_t word_at(const Image *image, uint64_t address)
{
    uint64_t word = 0;
    image_read(image, address, &word, sizeof(word));
    return word;
}

static bool publishes_offsets(Image *image)
{
    uint64_t cookie = word_at(image, address_of(image, "_PyRuntime"));
    return !memcmp(&cookie, PUBLISHED_COOKIE, sizeof(cookie));
}

bool python_version_of(Image *image, struct python_version *version)
{
    uint64_t number = address_of(image, "Py_Version");

    *version = (struct python_version){};
    if (number) {
        number = word_at(image, number);
        *version = (struct python_version){
            number >> 24 & 0xff, number >> 16 & 0xff,
            publishes_offsets(image) && word_at(image, address_of(image, "_PyRuntime") + 16)};
    } else if (image_find(image, "PyFrame_GetBack")) {
        // Before 3.11 the stable ABI's newest functions are all that tells.
        *version = (struct python_version){3, image_find(image, "Py_NewRef") ? 10 : 9, false};
    }
    return image_find(image, "PyObject_Malloc");
}

const char *python_version_name(struct python_version version)
{
    g_autofree char *name = g_strdup_printf("py%u.%u", version.major, version.minor);
    return g_intern_string(version.major ? name : "python");
}

static const struct known_version *find_version(struct python_version version)
{
    for (size_t i = 0; version.major == 3 && i < G_N_ELEMENTS(known_versions); i++)
        if (known_versions[i].minor == version.minor &&
            known_versions[i].is_free_threaded == version.is_free_threaded)
            return &known_versions[i];
    return nullptr;
}

static struct layouts fill_layouts(Image *image, const struct known_version *known, bool published)
{
    uint64_t runtime = address_of(image, "_PyRuntime");
    struct layouts layouts;

    memset(&layouts, 0xff, sizeof(layouts));
    for (const struct known_field *field = known->fields; field->place != SIZE_MAX; field++) {
        uint16_t value = published && field->published_at
                             ? MIN(word_at(image, runtime + field->published_at), ABSENT - 1)
                             : field->value;
        memcpy((char *)&layouts + field->place, &value, sizeof(value));
    }
    return layouts;
}

static unsigned end_of(uint16_t offset, unsigned size)
{
    return offset == ABSENT ? 0 : offset + size;
}

bool python_layout_of(Image *image, struct python_version version, bool published,
                      struct python_layout *layout)
{
    const struct known_version *known = find_version(version);

    if (!known)
        return false;
    struct python_layout headers = fill_layouts(image, known, false).frames;
    *layout = fill_layouts(image, known, published && publishes_offsets(image)).frames;
    // These are not published, but keep their distance from what is.
    layout->code_started += layout->code_bytecode - headers.code_bytecode;
    layout->compact_data += layout->ascii_data - headers.ascii_data;

    const unsigned ends[] = {end_of(layout->frame_previous, 8),    end_of(layout->frame_code, 8),
                             end_of(layout->frame_instruction, 8), end_of(layout->frame_owner, 1),
                             end_of(layout->frame_is_entry, 1),    end_of(layout->frame_copy, 4)};
    layout->frame_bytes = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(ends); i++)
        layout->frame_bytes = MAX(layout->frame_bytes, MIN(ends[i], ABSENT));
    return true;
}

// Where a type keeps the attribute of this name, or ABSENT.
static uint64_t member_offset(Image *image, const struct python_layout *layout, const char *type,
                              const char *wanted)
{
    uint64_t members, name;

    if (!image_pointer(image, address_of(image, type) + layout->type_members, &members))
        return ABSENT;
    for (int i = 0; i < MAX_MEMBERS && image_pointer(image, members, &name); i++) {
        char text[32] = "";
        image_read(image, name, text, sizeof(text) - 1);
        if (!strcmp(text, wanted))
            return word_at(image, members + MEMBER_OFFSET);
        members += MEMBER_BYTES;
    }
    return ABSENT;
}

static uint64_t size_of(Image *image, const struct python_layout *layout, const char *type)
{
    return word_at(image, address_of(image, type) + layout->type_size);
}

static bool code_fits(Image *image, const struct python_layout *layout)
{
    const struct {
        const char *name;
        uint16_t offset;
    } members[] = {
        {"co_filename", layout->code_file},
        {"co_firstlineno", layout->code_first_line},
        {layout->line_format == LINES_WITH_COLUMNS ? "co_qualname" : "co_name", layout->code_name},
        {layout->line_format == LINES_BY_STARTS ? "co_lnotab" : "co_linetable", layout->code_lines},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(members); i++)
        if (member_offset(image, layout, "PyCode_Type", members[i].name) != members[i].offset ||
            members[i].offset > MIN(layout->code_bytecode, CODE_HEAD_BYTES) - 8)
            return false;
    if (layout->code_bytecode == ABSENT)
        return member_offset(image, layout, "PyFrame_Type", "f_back") == layout->frame_previous &&
               member_offset(image, layout, "PyFrame_Type", "f_code") == layout->frame_code;
    return layout->code_bytecode <= CODE_HEAD_BYTES &&
           size_of(image, layout, "PyCode_Type") == layout->code_bytecode;
}

bool python_layout_fits(Image *image, const struct python_layout *layout)
{
    // An empty bytes object has its terminator, and a str that is not compact a pointer to its
    // text.
    return code_fits(image, layout) &&
           size_of(image, layout, "PyBytes_Type") == layout->bytes_data + 1U &&
           size_of(image, layout, "PyUnicode_Type") == layout->compact_data + 8U &&
           layout->frame_bytes < FRAME_HEAD_BYTES && layout->thread_id <= THREAD_HEAD_BYTES - 8 &&
           MAX(layout->thread_frame, layout->thread_next) < layout->thread_id &&
           end_of(layout->thread_base_frame, 8) <= layout->thread_id &&
           layout->string_state <= STRING_HEAD_BYTES - 4 &&
           layout->string_length < layout->string_state;
}

bool python_heap_layout_of(Image *image, struct python_version version,
                           const struct python_layout *layout, struct python_heap_layout *heap)
{
    const struct known_version *known = find_version(version);

    if (!known)
        return false;
    *heap = fill_layouts(image, known, false).heap;

    const struct {
        const char *type, *member; // with no member, the type's size
        uint16_t expected;
    } facts[] = {
        {"PyBaseObject_Type", nullptr, heap->object_bytes},
        {"PyType_Type", nullptr, heap->class_bytes},
        {"PyLong_Type", nullptr, heap->int_digits},
        {"PyTuple_Type", nullptr, heap->tuple_items},
        {"PyList_Type", nullptr, heap->list_bytes},
        {"PyDict_Type", nullptr, heap->dict_bytes},
        {"PySet_Type", nullptr, heap->set_bytes},
        {"PyByteArray_Type", nullptr, heap->bytearray_bytes},
        {"PyType_Type", "__itemsize__", heap->type_item_size},
        {"PyType_Type", "__flags__", heap->type_flags},
        {"PyType_Type", "__base__", heap->type_base},
        {"PyType_Type", "__dictoffset__", heap->type_dict_offset},
        {"PyType_Type", "__weakrefoffset__", heap->type_weak_offset},
        {"PyModule_Type", "__dict__", heap->module_dict},
        {"PyCode_Type", "co_stacksize", heap->code_stack_size},
        {"_PyWeakref_RefType", "__callback__", heap->weakref_callback},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(facts); i++)
        if ((facts[i].member ? member_offset(image, layout, facts[i].type, facts[i].member)
                             : size_of(image, layout, facts[i].type)) != facts[i].expected)
            return false;
    // What a file publishes is as untrusted as the rest of it.
    return layout->object_type + 8 == heap->object_bytes &&
           layout->object_size == heap->object_bytes &&
           MAX(layout->bytes_data, layout->compact_data) <= OBJECT_HEAD_BYTES - 8 &&
           layout->ascii_data < layout->compact_data;
}
