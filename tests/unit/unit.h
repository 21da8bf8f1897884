#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#undef fail // ours makes errors; cmocka has one too
#include <cmocka.h>

// cmocka passes each test a state that none of ours needs.
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define UNIT_MAIN(...)                                                                             \
    int main(void)                                                                                 \
    {                                                                                              \
        const struct CMUnitTest tests[] = {__VA_ARGS__};                                           \
        return cmocka_run_group_tests(tests, NULL, NULL);                                          \
    }
