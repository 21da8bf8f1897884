#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"

#include "tests/unit/unit.h"

static void sizes_as_people_type_them(void **state)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"0", 0},          {"512", 512},     {"512B", 512},      {"64k", 65536},
                {"64K", 65536},    {"64KiB", 65536}, {" 64 kB ", 65536}, {"64Ki", 65536},
                {"1.5m", 3 << 19}, {".5G", 1 << 29}};
    static const char *const bad[] = {"",      "k",  "-1",  "1e3",  "1,000",
                                      "1.2.3", "4Q", "4k4", "0x10", "99999999999T"};
    uint64_t bytes;

    for (size_t i = 0; i < G_N_ELEMENTS(good); i++) {
        assert_true(parse_size(good[i].text, &bytes, nullptr));
        assert_int_equal(bytes, good[i].bytes);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_false(parse_size(bad[i], &bytes, nullptr));
}

static void times_and_percentages(void **state)
{
    static const struct {
        const char *text;
        int64_t milliseconds;
    } good[] = {{"10", 10000},     {"0.5", 500},       {"250ms", 250}, {"1.5m", 90000},
                {"2 min", 120000}, {"1h30m", 5400000}, {"10S", 10000}};
    int64_t time;
    double percent;

    for (size_t i = 0; i < G_N_ELEMENTS(good); i++) {
        assert_true(parse_duration(good[i].text, &time, nullptr));
        assert_int_equal(time, good[i].milliseconds * MILLISECOND);
    }
    assert_false(parse_duration("", &time, nullptr) || parse_duration("0", &time, nullptr) ||
                 parse_duration("5x", &time, nullptr) || parse_duration("-5s", &time, nullptr) ||
                 parse_duration("1h30", &time, nullptr));
    assert_true(parse_percent("2%", &percent, nullptr) && percent == 2);
    assert_true(parse_percent("0.5", &percent, nullptr) && percent == 0.5);
    assert_false(parse_percent("%", &percent, nullptr));
}

static void figures(void **state)
{
    assert_string_equal(format_bytes(1023).text, "1023");
    assert_string_equal(format_bytes(1536).text, "1.5K");
    assert_string_equal(format_bytes(1048575).text, "1.0M");
    assert_string_equal(format_bytes(-171 * 1048576.0).text, "-171M");
    assert_string_equal(format_count(999.7).text, "1.0k");
    assert_string_equal(format_count(912000).text, "912k");
}

static void names_stay_text(void **state)
{
    assert_string_equal(text_name("a\033[2J\n\xff\xc2\x9b é"), "a\\x1b[2J\\x0a\\xff\\xc2\\x9b é");
    const char override_and_stump[] = {(char)0xe2, (char)0x80, (char)0xae,
                                       (char)0xe2, (char)0x80, 0};
    assert_string_equal(text_name(override_and_stump), "\\xe2\\x80\\xae\\xe2\\x80");
    g_autofree char *cut = text_fit("日本語", 5), *padded = text_fit("é", -3);
    assert_string_equal(cut, "日本 ");
    assert_string_equal(padded, "  é");
}

UNIT_MAIN(cmocka_unit_test(sizes_as_people_type_them), cmocka_unit_test(times_and_percentages),
          cmocka_unit_test(figures), cmocka_unit_test(names_stay_text))
