// Runs the programs of an .eh_frame, for the few registers that unwinding needs. libdw's own runs
// start afresh for each row, at ten times the cost, and a few bytes can make them take gigabytes.
#pragma once

#include "include/unwind.h"

#include <elfutils/libdw.h>

#define MOST_REMEMBERED_STATES 16

struct cfi_bytes {
    const uint8_t *at, *end;
};

struct cfi_place {
    enum {
        SAVED_UNCHANGED,
        SAVED_UNDEFINED,
        SAVED_AT_CFA,
        SAVED_AT_FP,
        SAVED_ELSEWHERE,
    } kind;
    int64_t offset;
};

struct cfi_state {
    enum rule_kind cfa_kind;
    int64_t cfa_offset;
    struct cfi_place fp, return_address;
};

// What the functions of one CIE share.
struct cfi_common {
    struct cfi_state initial;
    uint64_t code_unit;
    int64_t data_unit;
    bool is_signal;
};

struct cfi_run {
    const struct cfi_common *common;
    struct cfi_bytes program;
    uint64_t start, end; // of the row to which `state` belongs
    bool has_failed;
    struct cfi_state state, remembered[MOST_REMEMBERED_STATES];
    unsigned depth;
};

// False unless its FDEs start with two 32-bit words, of which the first is relative, as compilers
// and linkers write them on x86-64.
bool cfi_read_common(const Dwarf_CIE *cie, struct cfi_common *common);
// For one whose CIE could be read. False if it is cut short or too long.
bool cfi_find_program(const Dwarf_FDE *fde, struct cfi_bytes *program);

void cfi_run_start(struct cfi_run *run, const struct cfi_common *common, struct cfi_bytes program,
                   uint64_t address);
// Runs on to the row that holds the address. From a fault in the program on, there is no rule.
struct unwind_rule cfi_run_to(struct cfi_run *run, uint64_t address);
