// A 32-bit program that needs no 32-bit C library. It says that it is ready, and waits for input.
static long system_call(long number, long first, const void *second, long third)
{
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third) : "memory");
    return number;
}

void _start(void) // NOLINT: the linker wants this name
{
    enum {
        EXIT = 1,
        READ = 3,
        WRITE = 4
    };
    char byte;

    system_call(WRITE, 1, "ready 0\n", 8);
    system_call(READ, 0, &byte, 1);
    system_call(EXIT, 0, 0, 0);
}
