// An ELF file, to its unwind table.
#include "tests/fuzz/fuzz.h"

#include "unwind/table.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_fd fd = as_file(data, size);
    g_autoptr(Image) image = image_open(fd, nullptr);

    if (!image)
        return 0;
    g_autoptr(Cfi) cfi = cfi_open(image);
    g_autoptr(GArray) evaluators = g_array_new(false, false, sizeof(struct range));
    g_autoptr(GArray) rows = unwind_table_build(image, cfi, evaluators);
    const struct unwind_row *all = (void *)rows->data;

    // BPF halves the table a fixed number of times.
    g_assert(rows->len <= 1 << MAX_ROWS_LOG2);
    for (unsigned i = 1; i < rows->len; i++)
        g_assert(all[i - 1].offset < all[i].offset);
    return 0;
}
