#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#undef fail // ours makes errors; cmocka has one too
#include <cmocka.h>

// cmocka passes each test a state that none of ours needs.
#pragma GCC diagnostic ignored "-Wunused-parameter"

// Runs the statement that follows for each seed from 1 up, with `random` made from it.
#define EACH_SEED(random, count)                                                                   \
    for (unsigned random##_seed = 1; random##_seed <= (count); random##_seed++)                    \
        for (GRand *random = g_rand_new_with_seed(random##_seed); random;                          \
             g_rand_free(g_steal_pointer(&random)))

#define UNIT_MAIN(...)                                                                             \
    int main(void)                                                                                 \
    {                                                                                              \
        const struct CMUnitTest tests[] = {__VA_ARGS__};                                           \
        return cmocka_run_group_tests(tests, nullptr, nullptr);                                    \
    }
