// What a reader of CPython's heap needs, beyond struct python_layout.
#pragma once

#include <stdint.h>

#define OBJECT_HEAD_BYTES 128 // hold the fixed fields that are read of any object but a type
#define MAX_PREHEADER 32

// Where an instance keeps the values of its attributes, if not in a dict.
enum values_format {
    VALUES_IN_DICT,  // to 3.10
    VALUES_POINTED,  // 3.11: a pointer of their own, before the object
    VALUES_TAGGED,   // 3.12: in place of the dict's pointer, less one
    VALUES_EMBEDDED, // after the object
};

// Offsets in bytes, or ABSENT. `_bytes` is a size, and `_before` counts back from the object.
struct python_heap_layout {
    uint16_t pool_bits, arena_bits;
    uint16_t interpreter_kib, thread_bytes;
    uint16_t object_bytes, gc_bytes;
    uint16_t local_references, shared_references; // of a free-threaded build
    uint16_t type_bytes, type_name, type_item_size, type_flags, type_base, type_dict;
    uint16_t type_methods, type_dict_offset, type_weak_offset;
    uint16_t class_bytes, class_name, class_slots, class_keys;
    uint16_t managed_dict_flag, preheader_flags, embedded_values_flag; // masks, or 0
    uint16_t dict_before, values_before;
    uint16_t values_format, values_items, values_room, values_used, values_embedded, values_valid;
    uint16_t string_utf8, string_utf8_length, string_wide, string_wide_length;
    uint16_t int_digits, int_count_shift, int_least_digits;
    uint16_t tuple_items;
    uint16_t list_bytes, list_items, list_room;
    uint16_t dict_bytes, dict_used, dict_keys, dict_values;
    uint16_t keys_size, keys_log_size, keys_kind, keys_usable, keys_entries, keys_indices;
    uint16_t set_bytes, set_used, set_mask, set_table, set_small_table;
    uint16_t bytearray_bytes, bytearray_room, bytearray_data, bytearray_object;
    uint16_t module_dict, weakref_callback;
    uint16_t generator_frame, generator_state, least_finished_state;
    uint16_t frame_globals, frame_locals;
    uint16_t code_local_names, code_stack_size;
};
