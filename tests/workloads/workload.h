#pragma once

#include <stdlib.h>

// Keeps its name and its frame: it is neither inlined, cloned nor merged with a twin.
#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif

// Stops the compiler from dropping an allocation, or from making the call before it a tail call.
static inline void *keep(void *block)
{
    __asm__ volatile("" : "+r"(block) : : "memory");
    return block;
}

#define REPEAT(count) for (long repeat_ = 0; repeat_ < (count); repeat_++)
