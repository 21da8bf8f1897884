// Stands in for libFuzzer, so that the tests can run a target on files with any compiler.
#include "tests/fuzz/fuzz.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        g_autoptr(GMappedFile) file = g_mapped_file_new(argv[i], false, nullptr);
        if (!file)
            g_error("cannot read %s", argv[i]);
        size_t size = g_mapped_file_get_length(file);
        // A copy, so that a sanitizer sees a read past its end.
        g_autofree uint8_t *data = g_memdup2(g_mapped_file_get_contents(file), size);
        LLVMFuzzerTestOneInput(data, size);
        puts(argv[i]);
        fflush(stdout);
    }
    return 0;
}
