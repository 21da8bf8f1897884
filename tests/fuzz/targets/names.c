// An ELF file, to the functions, lines and inlined calls that its symbols and DWARF tell of.
#include "tests/fuzz/fuzz.h"

#include "elf/image.h"
#include "symbol/module.h"

#define LOOKUPS 48

static bool is_text(const char *name)
{
    return !name || (g_utf8_validate(name, -1, nullptr) && !strpbrk(name, "\033\n"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_fd fd = as_file(data, size);
    g_autoptr(Image) image = image_open(fd, nullptr);
    struct origin origins[MAX_INLINED + 1];
    uint64_t offset;

    if (!image || !image_code_ranges(image)->len)
        return 0;
    struct range code = g_array_index(image_code_ranges(image), struct range, 0);
    // No process has pid 0, so there is no root to look for debug files in.
    Module *module = module_open(dup(fd), "/input", 0, nullptr);
    for (unsigned i = 0; i < LOOKUPS; i++) {
        if (!image_offset_of(image, code.start + (code.end - code.start) / LOOKUPS * i, &offset))
            continue;
        unsigned count = module_find(module, offset, origins);
        g_assert(count >= 1 && count <= MAX_INLINED + 1);
        for (unsigned frame = 0; frame < count; frame++)
            g_assert(is_text(origins[frame].function) && is_text(origins[frame].file));
    }
    module_free(module);
    return 0;
}
