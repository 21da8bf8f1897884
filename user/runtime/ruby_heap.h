// What a reader of Ruby's heap needs to know of each version.
#pragma once

#include "runtime/ruby.h"

#define RUBY_FLAGS_AT 0
#define RUBY_CLASS_AT 8
#define RUBY_MOST_SLOT 640
#define RUBY_MOST_PAGE (64 << 10)
#define RUBY_SHAPE_SHIFT 32
#define RUBY_MOST_SHAPES (1 << 19)
#define RUBY_MEMO_KINDS 16

// The low bits of an object's flags. They are part of the interface for extensions.
enum ruby_type {
    TYPE_OBJECT = 0x01,
    TYPE_CLASS = VALUE_CLASS,
    TYPE_MODULE = VALUE_MODULE,
    TYPE_FLOAT = 0x04,
    TYPE_STRING = VALUE_STRING,
    TYPE_REGEXP = 0x06,
    TYPE_ARRAY = 0x07,
    TYPE_HASH = 0x08,
    TYPE_STRUCT = 0x09,
    TYPE_BIGNUM = 0x0a,
    TYPE_FILE = 0x0b,
    TYPE_DATA = 0x0c,
    TYPE_MATCH = 0x0d,
    TYPE_COMPLEX = 0x0e,
    TYPE_RATIONAL = 0x0f,
    TYPE_SYMBOL = 0x14,
    TYPE_IMEMO = 0x1a,
    TYPE_NODE = 0x1b,
    TYPE_ICLASS = 0x1c,
    TYPE_ZOMBIE = 0x1d,
    TYPE_MOVED = 0x1e,
    RUBY_TYPE_COUNT = 0x20,
};

// Offsets in bytes, and masks of an object's flags. What a version lacks is 0.
struct ruby_heap_layout {
    unsigned major, minor;
    // A page's first word points at a record with these.
    uint32_t page_bytes, page_slot_bytes, page_slots, page_start, page_body;
    // To 3.2, young objects have their buffers in the transient heap, a list of blocks.
    uint32_t transient_bytes, transient_block_bytes, transient_next, transient_first,
        transient_magic;
    uint32_t class_super, class_singleton_flag;
    // The name is a field; or one of the variables, which are in an array or in an extension's
    // table.
    uint32_t class_name, class_variables, class_extension, extension_table;
    uint32_t shape_bytes, shape_name, shape_parent, shape_count, shape_room;
    uint32_t shapeless_mask, shapeless_value; // of the shape of an object that has a table instead
    // In early releases of 3.2 that table is of another kind, which starts with its room.
    uint32_t id_table_bytes, id_table_items, id_item_bytes;
    uint32_t object_spill_mask, object_spill_value, object_variables, object_room;
    uint32_t string_spill_flag, string_borrow_flags, string_length_mask;
    uint32_t string_length, string_embedded, string_text, string_room;
    uint32_t array_embed_flag, array_borrow_flags, array_lend_flags;
    uint32_t array_length, array_items, array_room;
    uint32_t struct_embed_flags, struct_length, struct_items;
    // A hash points at its table, which may be of the small kind; or else it has the table in it.
    uint32_t hash_large_flag, hash_pointer, hash_small_bytes, hash_table;
    uint32_t table_bytes, table_entry_power, table_bin_power, table_bin_width, table_type;
    uint32_t table_bins, table_entries, table_bound, table_entry_bytes, entry_key, entry_value;
    uint32_t memo_kind_mask;
    const char *memo_kinds[RUBY_MEMO_KINDS];
};

// Null for a version that is not known.
const struct ruby_heap_layout *ruby_heap_layout_of(struct ruby_version version);
