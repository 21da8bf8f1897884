// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Finds the class, method, file and line of one of Ruby's frames.
#pragma once

#include "bpf/stack/codes.h"

#define MAX_CLASS_VARIABLES 1024
#define SHAPE_ID_BIT 32
#define LAST_OPERATOR_ID 255 // any other has its kind in the low bits
#define ID_KIND_BITS 4
#define IDS_PER_ROW 512

// The index from instructions to lines is a bit vector with running counts: first the counts for
// single positions, nine to a word, and then blocks.
#define DIRECT_POSITIONS 54
#define DIRECT_BYTES 48
#define BLOCK_POSITIONS 512
#define LEAVING_EVENTS 0x214 // of a class, a method or a block; they end a line's entry

struct line_block {
    __u32 count, padding; // of the bits before it
    __u64 word_counts;    // of those before each word but the first, in nine bits each
    __u64 words[BLOCK_POSITIONS / 64];
};

struct ruby_frame {
    __u64 pc, iseq, method, flags;
    __u64 may_lag; // the pc may still be at the instruction that is running
};

// 0 if it cannot be read, which then fails all that follows from it.
static __always_inline __u64 peek(__u64 address)
{
    __u64 word;
    bpf_probe_read_user(&word, sizeof(word), (void *)address);
    return word;
}

GLOBAL __u64 ruby_item(__u64 array, __u64 index)
{
    return peek((peek(array) & ARRAY_IS_EMBEDDED ? array + ARRAY_EMBEDDED_ITEMS
                                                 : peek(array + ARRAY_SPILLED_ITEMS)) +
                index * 8);
}

static __always_inline __u64 count_bits(__u64 word)
{
    word -= word >> 1 & 0x5555555555555555;
    word = (word & 0x3333333333333333) + (word >> 2 & 0x3333333333333333);
    return ((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

static __always_inline __u64 entries_up_to(__u64 index, __u64 position)
{
    if (position < DIRECT_POSITIONS)
        return peek(index + position / 9 * 8) >> position % 9 * 7 & 0x7f;
    position -= DIRECT_POSITIONS;
    __u64 block = index + DIRECT_BYTES + position / BLOCK_POSITIONS * sizeof(struct line_block);
    __u64 word = position % BLOCK_POSITIONS / 64;
    __u64 before = peek(block + __builtin_offsetof(struct line_block, word_counts));
    __u64 bits = peek(block + __builtin_offsetof(struct line_block, words) + word * 8);

    return (__u32)peek(block) + (word ? before >> (word - 1) * 9 & 0x1ff : 0) +
           count_bits(bits << (63 - position % 64));
}

// Of the instruction that ends at `position`. 0 if compiled code has not stored its place, or
// if the instruction has any of `barred_events`.
GLOBAL __u64 ruby_line(const struct ruby_layout *layout, __u64 body, __u64 position,
                       __u32 barred_events)
{
    if (!layout || position > (__u32)peek(body + layout->body_words))
        return 0;
    __u64 entries = (__u32)peek(body + layout->body_line_count), entry = entries;

    if (entries > 1)
        entry = entries_up_to(peek(body + layout->body_line_index), position ? position - 1 : 0);
    if (entry - 1 >= entries)
        return 0;
    __u64 end = peek(body + layout->body_lines) + entry * layout->line_bytes;
    if (peek(end - 8) >> 32 & barred_events)
        return 0;
    __u32 line = peek(end - layout->line_bytes);
    return line < UNKNOWN_INSTRUCTION ? line : 0;
}

struct variable_search {
    const struct ruby_layout *layout;
    __u64 name;
    __u64 all; // the shapes, or the table's entries
    __u64 shape, values;
    __u64 found;
};

static long search_shape(__u32 step, struct variable_search *search)
{
    const struct ruby_layout *layout = search->layout;
    __u64 shape = search->all + search->shape * layout->shape_bytes;
    __u64 count = (__u32)peek(shape + layout->shape_count);

    if (count && peek(shape + layout->shape_name) == search->name) {
        search->found = peek(search->values + (count - 1) * 8);
        return 1;
    }
    search->shape = (__u32)peek(shape + layout->shape_parent);
    return !count;
}

static long search_table(__u32 index, struct variable_search *search)
{
    __u64 entry = search->all + (__u64)index * TABLE_ENTRY_BYTES;

    if (peek(entry + TABLE_ENTRY_KEY) != search->name)
        return 0;
    search->found = peek(entry + TABLE_ENTRY_VALUE);
    return 1;
}

// The class's name, or else the object that it is the singleton class of. 0 if there is none.
GLOBAL __u64 ruby_class_field(const struct ruby *ruby, __u64 class, bool wants_name)
{
    if (!ruby)
        return 0;
    const struct ruby_layout *layout = &ruby->layout;
    if (layout->class_name != ABSENT)
        return peek(class + (wants_name ? layout->class_name : layout->class_attached));

    struct variable_search search = {.layout = layout};
    search.name = wants_name ? peek(ruby->classpath_id) : layout->attached_id;
    if (layout->class_variables != ABSENT) {
        search.all = peek(peek(ruby->vm) + ruby->vm_shapes);
        search.shape = peek(class) >> SHAPE_ID_BIT;
        search.values = peek(class + layout->class_variables);
        bpf_loop(MAX_CLASS_VARIABLES, search_shape, &search, 0);
    } else {
        __u64 table = peek(peek(class + layout->class_extension) + layout->extension_table);
        __u64 bound = table ? peek(table + layout->table_bound) : 0;
        search.all = table ? peek(table + layout->table_entries) : 0;
        bpf_loop(bound < MAX_CLASS_VARIABLES ? bound : MAX_CLASS_VARIABLES, search_table, &search,
                 0);
    }
    return search.found;
}

// Turns the address of a string, or 0, into that of its characters.
GLOBAL int ruby_find_text(const struct ruby_layout *layout, struct part *part)
{
    if (!layout || !part)
        return 0;
    __u64 string = part->address, flags = string ? peek(string) : 0, length;

    part->bytes = 0;
    if (VALUE_TYPE(flags) != VALUE_STRING)
        return 0;
    if (flags & STRING_IS_SPILLED) {
        part->address = peek(string + STRING_SPILLED_TEXT);
        length = peek(string + STRING_LENGTH);
    } else {
        part->address = string + layout->string_embedded;
        length = layout->string_length_bit == ABSENT
                     ? peek(string + STRING_LENGTH)
                     : flags >> layout->string_length_bit % 64 & STRING_MOST_EMBEDDED;
    }
    part->bytes = length < MAX_TEXT_BYTES ? length : MAX_TEXT_BYTES;
    return 0;
}

// Puts the strings of a method's name and owner in the reader's parts, if there is a method.
GLOBAL int ruby_find_method(struct code_reader *reader, const struct ruby *ruby,
                            const struct ruby_frame *frame)
{
    if (!reader || !ruby || !frame || !frame->method)
        return 0;
    const struct ruby_layout *layout = &ruby->layout;
    __u64 method = frame->method;

    if (VALUE_MEMO_KIND(peek(method)) == VALUE_SPECIALS)
        method = peek(method + SPECIALS_METHOD);
    if (!method || VALUE_MEMO_KIND(peek(method)) != VALUE_METHOD)
        return 0;
    if ((frame->flags & CONTROL_IS_NATIVE) || CONTROL_KIND(frame->flags) == CONTROL_EVAL) {
        __u64 id = peek(peek(method + layout->method_definition) + layout->definition_name);
        id = id > LAST_OPERATOR_ID ? id >> ID_KIND_BITS : id;
        reader->parts[PART_NAME].address =
            ruby_item(ruby_item(peek(ruby->names), id / IDS_PER_ROW), id % IDS_PER_ROW * 2);
    }
    __u64 owner = peek(method + layout->method_owner), flags = peek(owner);
    if (VALUE_TYPE(flags) == VALUE_CLASS && flags >> layout->singleton_bit % 64 & 1) {
        reader->parts[PART_OWNER].format = true;
        owner = ruby_class_field(ruby, owner, false);
        flags = peek(owner);
    }
    if (VALUE_TYPE(flags) == VALUE_CLASS || VALUE_TYPE(flags) == VALUE_MODULE)
        reader->parts[PART_OWNER].address = ruby_class_field(ruby, owner, true);
    return 0;
}

// A constant's text lies in the interpreter's file, whose page may be out. The rest still serves.
static __always_inline void ruby_hash_text(struct code_reader *reader, const struct ruby *ruby,
                                           enum code_part part)
{
    ruby_find_text(&ruby->layout, &reader->parts[part]);
    reader->parts[part].bytes *= hash_part(reader, &reader->parts[part]);
}

// Starts the reader on the strings of a frame's label and file. Returns its line, or -1.
GLOBAL int ruby_find_place(struct code_reader *reader, const struct ruby_layout *layout,
                           const struct ruby_frame *frame)
{
    if (!reader || !layout || !frame)
        return -1;
    __builtin_memset(reader->parts, 0, sizeof(reader->parts));
    if (frame->flags & CONTROL_IS_NATIVE)
        return 0;
    __u64 body = peek(frame->iseq + layout->iseq_body), path = peek(body + layout->body_path);
    if (!path)
        return -1;
    // It is an array where the real path differs.
    reader->parts[PART_FILE].address =
        VALUE_TYPE(peek(path)) == VALUE_STRING ? path : ruby_item(path, 0);
    reader->parts[PART_NAME].address = peek(body + layout->body_label);
    reader->parts[PART_NAME].format = CONTROL_KIND(frame->flags) >> CONTROL_KIND_BIT;
    __u64 position = (frame->pc - peek(body + layout->body_code)) / 8;
    // The instruction that leaves a frame allocates nothing, so the one before it is running.
    __u64 line = frame->may_lag ? ruby_line(layout, body, position + 1, LEAVING_EVENTS) : 0;
    return (int)(line ? line : ruby_line(layout, body, position, 0));
}

GLOBAL int ruby_publish(struct code_reader *reader, const struct ruby *ruby, __u32 line)
{
    if (!reader || !ruby)
        return false;
    reader->code.id =
        mix(mix(settings.seed, reader->parts[PART_NAME].format), reader->parts[PART_OWNER].format);
    ruby_hash_text(reader, ruby, PART_NAME);
    ruby_hash_text(reader, ruby, PART_FILE);
    ruby_hash_text(reader, ruby, PART_OWNER);
    if (!code_publish(reader, FRAME_RUBY_BIT, PART_OWNER))
        return false;
    reader->code.id |= line;
    return true;
}

// The slow path: fills `reader->code`, line and all, and sees to it that user space knows the code.
// It is no function of its own, since calls may nest only eight deep.
static __always_inline bool ruby_code_read(struct code_reader *reader, const struct ruby *ruby,
                                           const struct ruby_frame *frame)
{
    int line = ruby_find_place(reader, &ruby->layout, frame);

    if (line < 0)
        return false;
    ruby_find_method(reader, ruby, frame);
    return ruby_publish(reader, ruby, line);
}
