// Names that a target invents without end, or chooses to be dear.
#include "base/text.h"
#include "profile/census.h"
#include "profile/history.h"
#include "profile/totals.h"
#include "symbol/codes.h"

#include "tests/unit/unit.h"

#include <malloc.h>
#include <stdio.h>
#include <string.h>

static void a_name_lives_while_anything_holds_it(void **state)
{
    GHashTable *keeper = text_keeper_new();
    const char *first = text_hold("a\033"), *second = text_hold("a\\x1b");

    assert_ptr_equal(first, second);
    assert_ptr_equal(text_keep(keeper, first), text_keep(keeper, "a\033"));
    text_release(first);
    text_replace(&second, second);
    g_hash_table_unref(keeper);
    assert_string_equal(second, "a\\x1b");
    text_release(second);
}

static void names_that_collide_under_glibs_hash_do_not_under_ours(void **state)
{
    assert_int_equal(g_str_hash("aAb aA"), g_str_hash("b aAb "));
    assert_true(text_hash("aAb aA") != text_hash("b aAb ") || text_hash("aA") != text_hash("b "));
}

static const struct frame *name_long_function(Codes *codes, uint64_t number)
{
    struct code_piece piece = {CODE_ID(number << INSTRUCTION_BITS), .length = MAX_TEXT_BYTES,
                               .part = PART_NAME, .format = 1};

    snprintf((char *)piece.words, sizeof(piece.words), "%0511d", (int)number);
    for (; piece.offset < piece.length; piece.offset += PIECE_BYTES)
        codes_add_piece(codes, &piece, sizeof(piece));
    const struct frame *frame = codes_name(codes, piece.code);
    codes_age(codes);
    return frame;
}

static void an_interpreters_names_are_bounded(void **state)
{
    Codes *codes = codes_new(1 << 20);
    int named = 0, fitting = (1 << 20) / MAX_TEXT_BYTES;

    while (named <= fitting && name_long_function(codes, named)->named)
        named++;
    assert_in_range(named, fitting * 9 / 10, fitting);
    assert_true(codes_overflow(codes));
    codes_free(codes);
}

static void pass_period(Totals *totals, History *history, int number)
{
    g_autofree char *name = g_strdup_printf("%0200d", number);
    g_autoptr(Profile) period = profile_new((struct measures){});
    struct process *process =
        process_new(&(struct about){.id = 1, .comm = name, .container = name});

    period->seconds = SERIES_LIFE_S;
    g_ptr_array_add(period->processes, process);
    notices_add(process->notices, "code", name);
    process->holders = census_new(&process->about);
    census_row(process->holders, TABLE_HOLDERS, nullptr, name);
    history_add(history, period, 0);
    totals_add(totals, period);
}

static void names_that_have_passed_take_no_memory(void **state)
{
    Totals *totals = totals_new((struct measures){});
    g_autoptr(History) history = history_new();
    size_t before = mallinfo2().uordblks;

    for (int number = 0; number < 5000; number++)
        pass_period(totals, history, number);
    assert_in_range(mallinfo2().uordblks, 0, before + (256 << 10)); // the names come to 1 MB
    totals_free(totals);
}

UNIT_MAIN(cmocka_unit_test(names_that_have_passed_take_no_memory),
          cmocka_unit_test(a_name_lives_while_anything_holds_it),
          cmocka_unit_test(names_that_collide_under_glibs_hash_do_not_under_ours),
          cmocka_unit_test(an_interpreters_names_are_bounded))
