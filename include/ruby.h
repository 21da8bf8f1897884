// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What BPF needs to walk CRuby's frames.
#pragma once

#include "codes.h"

// These hold in every known version. scripts/ruby-layouts cannot measure one in which they do not.
enum { // words of an execution context
    CONTEXT_STACK,
    CONTEXT_STACK_WORDS,
    CONTEXT_FRAME,
    CONTEXT_WORDS,
};

enum { // of a control frame
    CONTROL_PC,
    CONTROL_ISEQ = 2,
    CONTROL_ENVIRONMENT = 4,
    CONTROL_WORDS,
};

enum { // of an environment, whose address is that of the last
    ENVIRONMENT_METHOD,
    ENVIRONMENT_OUTER,
    ENVIRONMENT_FLAGS,
    ENVIRONMENT_WORDS,
};

#define CONTROL_IS_LOCAL 0x2  // not a block's
#define CONTROL_IS_ENTRY 0x20 // the outermost of those that one call of the evaluator runs
#define CONTROL_IS_NATIVE 0x80
#define CONTROL_KIND(flags) ((flags) & 0x7fff0001)
#define CONTROL_KIND_BIT 16
#define CONTROL_METHOD 0x11110001
#define CONTROL_TOP 0x44440001
#define CONTROL_C_METHOD 0x55550001
#define CONTROL_EVAL 0x77770001
#define CONTROL_DUMMY 0x79990001

#define VALUE_TYPE(flags) ((flags) & 0x1f)
#define VALUE_CLASS 2
#define VALUE_MODULE 3
#define VALUE_STRING 5
#define VALUE_MEMO_KIND(flags) ((flags) & 0xf01f)
#define VALUE_SPECIALS 0x201a // `$~` and its like, which take the method's place and keep it
#define VALUE_METHOD 0x601a
#define SPECIALS_METHOD 8

#define STRING_IS_SPILLED (1 << 13)
#define STRING_LENGTH 16
#define STRING_SPILLED_TEXT 24
#define STRING_MOST_EMBEDDED 31 // where the length is in the flags
#define ARRAY_IS_EMBEDDED (1 << 13)
#define ARRAY_EMBEDDED_ITEMS 16
#define ARRAY_SPILLED_ITEMS 32
#define TABLE_ENTRY_BYTES 24
#define TABLE_ENTRY_KEY 8
#define TABLE_ENTRY_VALUE 16
#define LEAST_SLOT_BYTES 40

// Offsets in bytes, unless they say otherwise.
struct ruby_layout {
    __u16 frame_bytes;
    __u16 iseq_body;
    __u16 body_words, body_code, body_path, body_label;
    __u16 body_lines, body_line_count, body_line_index;
    __u16 line_bytes;
    __u16 pc_lags; // whether a simple instruction moves the pc on only once it is done
    __u16 method_definition, method_owner, definition_name;
    __u16 string_embedded;
    __u16 string_length_bit; // of an embedded one, in its flags
    __u16 singleton_bit;
    // A class has its name, and a singleton class its object, in fields (from 3.3), in instance
    // variables that a shape describes (3.2), or in a table of them (3.1).
    __u16 class_name, class_attached;
    __u16 class_variables, shape_bytes, shape_name, shape_count, shape_parent;
    __u16 class_extension, extension_table, table_bound, table_entries;
    __u16 attached_id; // that variable's name
    __u16 slot_pools;  // a count
};

// The interpreter in one process. The addresses are those of variables.
struct ruby {
    __u64 vm;           // 0 if there is none that we can read
    __u64 names;        // the array of all symbols
    __u64 classpath_id; // the name of the variable that holds a class's name, before 3.3
    __u64 tls_index;    // the library's number among those with thread variables, and an offset
    __u64 code_start, code_bytes;
    __u32 tls_offset; // from there to the thread's execution context
    __u16 tls_stride; // in the C library's vector of modules
    __u16 vm_heap, heap_collections, vm_shapes;
    struct ruby_layout layout;
};

static_assert(sizeof(struct ruby) == 120, "it has no padding");
