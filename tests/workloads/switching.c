// A malloc that does its work on another stack, as one in a library of user-level threads may.
#include <stddef.h>
#include <ucontext.h>

void *__libc_malloc(size_t size);

static size_t wanted;
static void *block;

static void serve(void)
{
    block = __libc_malloc(wanted);
}

void *malloc(size_t size)
{
    static char stack[1 << 16];
    static ucontext_t caller, server;

    wanted = size;
    getcontext(&server);
    server.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
    server.uc_link = &caller;
    makecontext(&server, serve, 0);
    swapcontext(&caller, &server);
    return block;
}
