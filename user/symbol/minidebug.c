#include "symbol/minidebug.h"

#include "base/scope.h"

#include <lzma.h>
#include <sys/mman.h>

#define MOST_BYTES (128 << 20) // for the result, and for the decoder
#define BLOCK (64 << 10)

static bool unpack(const Elf_Data *packed, uint64_t most, int fd)
{
    g_autofree uint8_t *block = g_malloc(BLOCK);
    lzma_stream stream = {.next_in = packed->d_buf, .avail_in = packed->d_size};
    lzma_ret status = lzma_stream_decoder(&stream, MOST_BYTES, 0);

    while (status == LZMA_OK && stream.total_out < most) {
        stream.next_out = block;
        stream.avail_out = BLOCK;
        status = lzma_code(&stream, LZMA_FINISH);
        if (write(fd, block, stream.next_out - block) != stream.next_out - block)
            status = LZMA_MEM_ERROR;
    }
    lzma_end(&stream);
    return status == LZMA_STREAM_END;
}

int minidebug_open(const Image *image)
{
    GElf_Shdr header;
    Elf_Scn *section = image_section(image, ".gnu_debugdata", &header);
    const Elf_Data *packed = section ? elf_rawdata(section, nullptr) : nullptr;
    int fd = packed && packed->d_buf ? memfd_create("minidebug", MFD_CLOEXEC) : -1;

    if (fd >= 0 && !unpack(packed, MIN(MOST_BYTES, image_most_unpacked(image)), fd))
        close_fd(&fd);
    return fd;
}
