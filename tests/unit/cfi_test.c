// Checks the rules of real files against libdw's reading of them, and those of faulty programs.
#include "elf/cfi.h"

#include "base/scope.h"
#include "include/x86.h"
#include "tests/unit/unit.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <string.h>

#define LIBRARIES "/usr/lib/x86_64-linux-gnu/"

// Nothing here is run.
#define FUNCTION(name, body) ".cfi_startproc; nop\n" body "\n" name ": nop; .cfi_endproc\n"
__asm__(
    ".text\n"
    // clang-format off
        FUNCTION("sp_loaded", ".cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8")
        FUNCTION("realigned", ".cfi_escape 0x0f, 3, 0x76, 0x70, 0x06, 0x10, 6, 2, 0x76, 0")
        FUNCTION("computed", ".cfi_escape 0x0f, 4, 0x77, 8, 0x38, 0x22")
        FUNCTION("far_register", ".cfi_offset 100000000, -16; .cfi_def_cfa_offset 24")
        FUNCTION("far_fp", ".cfi_offset 6, -80000")
        FUNCTION("huge_frame", ".cfi_escape 0x0e, 0x80, 0x80, 0x80, 0x80, 0x10")
        FUNCTION("never_remembered", ".cfi_escape 11")
        FUNCTION("remembered_often", ".rept 1000; .cfi_escape 10; .endr")
        FUNCTION("unknown_operation", ".cfi_escape 0x2d")
        ".globl _ZN2v82V810GetVersionEv; _ZN2v82V810GetVersionEv:\n"
        ".skip 300000; v8_builtin: .skip 300000\n"
        FUNCTION("after_builtins", "")
    // clang-format on
);

static void assert_rule(struct unwind_rule rule, struct unwind_rule wanted, const char *place)
{
    if (memcmp(&rule, &wanted, sizeof(rule)) != 0)
        fail_msg("wrong rule at %s", place);
}

static void unusual_programs(void **state)
{
    static const struct {
        const char *label;
        struct unwind_rule rule;
    } cases[] = {
        {"sp_loaded", {-8, 0, RULE_SP_LOADED, 0}},
        {"realigned", {-16, 0, RULE_FP_LOADED, RULE_FP_AT_FP}},
        {"computed", {.kind = RULE_NONE}},
        {"far_register", {24, 0, RULE_SP, 0}},
        {"far_fp", {8, 0, RULE_SP, RULE_FP_LOST}},
        {"huge_frame", {.kind = RULE_NONE}},
        {"never_remembered", {.kind = RULE_NONE}},
        {"remembered_often", {.kind = RULE_NONE}},
        {"unknown_operation", {.kind = RULE_NONE}},
        {"v8_builtin", {16, -16, RULE_FP, RULE_FP_SAVED}},
        {"after_builtins", {8, 0, RULE_SP, 0}},
    };
    auto_fd self = open("/proc/self/exe", O_RDONLY);
    g_autoptr(Image) image = image_open(self, nullptr);
    g_autoptr(Cfi) cfi = cfi_open(image);
    uint64_t end;

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_rule(cfi_rule_at(cfi, image_find(image, cases[i].label)->address, &end),
                    cases[i].rule, cases[i].label);
    // An earlier row of the function that was run last.
    uint64_t start = image_find(image, "far_register")->address - 1;
    cfi_rule_at(cfi, start + 1, &end);
    assert_rule(cfi_rule_at(cfi, start, &end), (struct unwind_rule){8, 0, RULE_SP, 0}, "a start");
    assert_int_equal(end, start + 1);
}

// 0 unless it is saved at an offset from the CFA.
static int16_t slot_of(Dwarf_Frame *frame, int reg)
{
    Dwarf_Op storage[3], *ops;
    size_t count = 0;

    dwarf_frame_register(frame, reg, storage, &ops, &count);
    return (int16_t)(count == 2 && ops[1].atom == DW_OP_plus_uconst ? ops[1].number : 0);
}

// False for a rule that is not of the usual kinds.
static bool ask_libdw(Dwarf_CFI *dwarf, uint64_t address, struct unwind_rule *rule, uint64_t *end)
{
    g_autofree Dwarf_Frame *frame = nullptr;
    Dwarf_Op *cfa;
    size_t count;

    if (dwarf_cfi_addrframe(dwarf, address, &frame) || dwarf_frame_cfa(frame, &cfa, &count) ||
        count != 1 || (cfa->number != REG_STACK && cfa->number != REG_FRAME) ||
        slot_of(frame, DWARF_RETURN_ADDRESS) != -8)
        return false;
    dwarf_frame_info(frame, nullptr, end, nullptr);
    int16_t fp = slot_of(frame, REG_FRAME);
    *rule =
        (struct unwind_rule){(int32_t)cfa->number2, fp,
                             cfa->number == REG_STACK ? RULE_SP : RULE_FP, fp ? RULE_FP_SAVED : 0};
    return true;
}

static void check_against_libdw(const char *path)
{
    auto_fd file = open(path, O_RDONLY);
    g_autoptr(Image) image = image_open(file, nullptr);
    g_autoptr(Cfi) cfi = cfi_open(image);
    Dwarf_CFI *dwarf = dwarf_getcfi_elf(image_elf(image));
    unsigned rows = 0, compared = 0;

    array_each(struct range, function, cfi_functions(cfi)) {
        for (uint64_t at = function->start, end, their_end; at < function->end; at = end, rows++) {
            struct unwind_rule ours = cfi_rule_at(cfi, at, &end), theirs;
            if (!ask_libdw(dwarf, at, &theirs, &their_end))
                continue;
            ours.flags &= RULE_FP_SAVED;
            assert_rule(ours, theirs, path);
            assert_int_equal(end, MIN(their_end, function->end));
            compared++;
        }
    }
    dwarf_cfi_end(dwarf);
    assert_true(rows > 1000 && compared > rows * 0.99);
}

static void no_rule_differs_from_libdws(void **state)
{
    check_against_libdw(LIBRARIES "libc.so.6");
    check_against_libdw(LIBRARIES "libstdc++.so.6");
    check_against_libdw("/usr/bin/python3");
}

UNIT_MAIN(cmocka_unit_test(unusual_programs), cmocka_unit_test(no_rule_differs_from_libdws))
