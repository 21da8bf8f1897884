// The entry points of an allocator, and a sampler's probes, in a small file.
#include <stddef.h>
#include <sys/sdt.h>

void *mmap(void *at, size_t size, int protection, int flags, int fd, long offset)
{
    long result = 9;
    __asm__ volatile("syscall" : "+a"(result) : "D"(at), "S"(size), "d"(protection) : "rcx", "r11");
    return result < 0 ? nullptr : (void *)(result + flags + fd + offset);
}

void *malloc(size_t size)
{
    void *block = size ? mmap(nullptr, size, 3, 34, -1, 0) : nullptr;
    DTRACE_PROBE3(otel_memory, alloc, block, size, 4096);
    return block;
}

void free(void *block)
{
    if (block)
        DTRACE_PROBE1(otel_memory, free, block);
}

void *calloc(size_t count, size_t size)
{
    return __builtin_mul_overflow(count, size, &size) ? nullptr : malloc(size);
}

void *realloc(void *block, size_t size)
{
    void *larger = malloc(size);
    free(block);
    return larger;
}

void *reallocarray(void *block, size_t count, size_t size)
{
    return __builtin_mul_overflow(count, size, &size) ? nullptr : realloc(block, size);
}

int posix_memalign(void **block, size_t alignment, size_t size)
{
    volatile char scratch[alignment];
    switch (alignment) {
    case 1:
        return scratch[0] = 1;
    case 2:
        size *= 3;
        break;
    case 3:
        free(*block);
        break;
    case 4:
        size = (size_t)calloc(size, 2);
        break;
    case 5:
        __builtin_trap();
    }
    return !(*block = malloc(size));
}

// By this the planner tells one allocator from another.
void *MARKER(void *block, size_t size)
{
    return realloc(block, size + 1);
}
