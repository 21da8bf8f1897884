// An extension that prints its interpreter's struct ruby_heap_layout. Ruby installs only its public
// headers, so the rest is measured: objects with known contents are made, and then searched.
#define _GNU_SOURCE
#include <ruby.h>
#include <ruby/version.h>

#include <dlfcn.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

#define SINCE(major, minor) (RUBY_API_VERSION_CODE >= (major) * 10000 + (minor) * 100)
#define PRINT(name, value) printf("    ." #name " = %zu,\n", (size_t)(value))
#define FLAGS(name, value) printf("    ." #name " = %#zx,\n", (size_t)(value))
#define FIELD(name, type, member) PRINT(name, offsetof(type, member))

#define USER_FLAGS 0xfffff000UL
#define LEAST_SLOT 40
#define MOST_SHAPES (1UL << 19)
#define VARIABLES 41 // which fit in no slot that a new class gets
#define SEARCHED_BYTES 160
#define MANY 101      // items, which fit in no slot
#define MEMO_KINDS 14 // to ask the name of one more is fatal

size_t rb_obj_memsize_of(VALUE object);
const char *rb_imemo_name(int kind);

static size_t page_bytes, page_slot_bytes;

// 0 where nothing is mapped.
static VALUE peek(VALUE address, size_t width)
{
    VALUE value = 0;
    struct iovec local = {&value, width}, remote = {(void *)address, width};

    process_vm_readv(getpid(), &local, 1, &remote, 1, 0);
    return value;
}

// The first offset at which there is a number in this range.
static size_t find_between(VALUE start, size_t width, VALUE low, VALUE high)
{
    for (size_t at = 0; at < SEARCHED_BYTES; at += width)
        if (peek(start + at, width) - low <= high - low)
            return at;
    rb_fatal("no field holds %#lx", low);
}

static size_t find(VALUE start, size_t width, VALUE value)
{
    return find_between(start, width, value, value);
}

// Whether so many words, each pointing into what has the next, lead to the goal; and their offsets.
static bool route(VALUE start, size_t from, size_t to, int words, VALUE goal, size_t *offsets)
{
    for (*offsets = from; start && *offsets < to; *offsets += 8) {
        VALUE word = peek(start + *offsets, 8);
        if (words == 1 ? word == goal
                       : route(word, 0, LEAST_SLOT * 2, words - 1, goal, offsets + 1))
            return true;
    }
    return false;
}

static VALUE page_record(VALUE object)
{
    return peek(object & -page_bytes, 8);
}

static size_t slot_bytes(VALUE object)
{
    return peek(page_record(object) + page_slot_bytes, 2);
}

static size_t spilled_bytes(VALUE object)
{
    return rb_obj_memsize_of(object) - slot_bytes(object);
}

static size_t route_from_slot(VALUE object, int words, VALUE goal, size_t *offsets)
{
    if (!route(object, sizeof(struct RBasic), slot_bytes(object), words, goal, offsets))
        rb_fatal("no field leads to %#lx", goal);
    return offsets[0];
}

// The flags that, when set, leave an object owning so many bytes outside its slot.
static VALUE flags_that_leave(VALUE object, size_t bytes)
{
    VALUE found = 0, own = RBASIC(object)->flags;

    for (VALUE flag = RUBY_FL_USER0; flag & USER_FLAGS; flag <<= 1) {
        RBASIC(object)->flags = own | flag;
        found |= spilled_bytes(object) == bytes ? flag : 0;
    }
    RBASIC(object)->flags = own;
    return found;
}

static VALUE run(const char *format, int number)
{
    VALUE code = rb_sprintf(format, number);
    return rb_eval_string(StringValueCStr(code));
}

static void print_pages(void)
{
    VALUE object = rb_float_new(1e300);

    page_bytes =
        NUM2SIZET(rb_eval_string("2**(GC::INTERNAL_CONSTANTS[:HEAP_PAGE_SIZE] - 1).bit_length"));
    VALUE record = page_record(object), body = object & -page_bytes;
    PRINT(page_bytes, page_bytes);
    PRINT(page_slot_bytes, page_slot_bytes = find(record, 2, LEAST_SLOT));
    PRINT(page_slots,
          find_between(record, 2, page_bytes / LEAST_SLOT - 2, page_bytes / LEAST_SLOT));
    PRINT(page_start, find_between(record, 8, body + 8, body + 2 * LEAST_SLOT));
#if SINCE(3, 4)
    PRINT(page_body, find(record, 8, body));
#endif
#if !SINCE(3, 3)
    // These were private to transient_heap.c, in versions that no longer change.
    PRINT(transient_block_bytes, 32 << 10);
    PRINT(transient_bytes, 32 << 20);
    PRINT(transient_next, 8);
    PRINT(transient_first, 16);
    FLAGS(transient_magic, 0xfeab);
#endif
}

static void print_classes(void)
{
    VALUE class = rb_define_class("Measured", rb_cString), name = rb_class_path_cached(class);
    size_t offsets[4];

    PRINT(class_super, route_from_slot(class, 1, rb_cString, offsets));
    FLAGS(class_singleton_flag, RUBY_FL_SINGLETON);
#if SINCE(3, 3)
    PRINT(class_name, route_from_slot(class, 1, name, offsets));
#elif SINCE(3, 2)
    PRINT(class_variables, route_from_slot(class, 2, name, offsets));
#else
    PRINT(class_extension, route_from_slot(class, 4, name, offsets));
    PRINT(extension_table, offsets[1]);
#endif
}

#if SINCE(3, 2)
static VALUE shape_id(VALUE object)
{
    return (RBASIC(object)->flags >> 32) % MOST_SHAPES;
}

static void print_shapes(void)
{
    VALUE (*shape_by_id)(unsigned) = dlsym(RTLD_DEFAULT, "rb_shape_get_shape_by_id");
    VALUE list = shape_by_id ? shape_by_id(0) : *(VALUE *)dlsym(RTLD_DEFAULT, "rb_shape_tree");
    VALUE object =
        run("Class.new.new.tap { |o| %d.times { o.instance_variable_set(:\"@v#{_1}\", 1) } }",
            VARIABLES);
    VALUE parent = shape_id(object), name = rb_intern("@last");
    size_t bytes = 8;

    rb_ivar_set(object, name, Qtrue);
    while (peek(list + shape_id(object) * bytes + 8, 8) != name && bytes < SEARCHED_BYTES)
        bytes += 8;
    VALUE shape = list + shape_id(object) * bytes;
    PRINT(shape_bytes, bytes);
    PRINT(shape_name, find(shape, 8, name));
    PRINT(shape_parent, find(shape, 4, parent));
    PRINT(shape_count, find(shape, 2, VARIABLES + 1));
    PRINT(shape_room, find(shape, 2, spilled_bytes(object) / 8));
}

// A class whose objects have had too many shapes gives the next ones a table instead.
static void print_shapeless(void)
{
    VALUE objects = run("c = Class.new; Array.new(%d) { |i| c.new.tap { "
                        "_1.instance_variable_set(\"@v#{i}\", 1) } }",
                        MANY);
    VALUE last = RBASIC(rb_ary_entry(objects, -1))->flags >> 32;

#if SINCE(4, 0)
    VALUE flag = last & ~(RBASIC(rb_ary_entry(objects, 0))->flags >> 32) & -MOST_SHAPES;
    FLAGS(shapeless_mask, flag);
    FLAGS(shapeless_value, flag);
#else
    FLAGS(shapeless_mask, MOST_SHAPES - 1);
    FLAGS(shapeless_value, last);
#endif
#if !SINCE(3, 3)
    // Private to id_table.c, in a version that no longer changes.
    PRINT(id_table_bytes, 24);
    PRINT(id_table_items, 16);
    PRINT(id_item_bytes, 16);
#endif
}
#endif

static void print_objects(void)
{
#if SINCE(4, 0)
    FLAGS(object_spill_mask, ROBJECT_HEAP);
    FLAGS(object_spill_value, ROBJECT_HEAP);
    FIELD(object_variables, struct RObject, as.heap.fields);
#else
    FLAGS(object_spill_mask, ROBJECT_EMBED);
    FIELD(object_variables, struct RObject, as.heap.ivptr);
#endif
#if SINCE(3, 2)
    print_shapes();
    print_shapeless();
#else
    FIELD(object_room, struct RObject, as.heap.numiv);
#endif
}

static void print_strings(void)
{
    FLAGS(string_spill_flag, RSTRING_NOEMBED);
    FLAGS(string_borrow_flags, flags_that_leave(rb_str_buf_new(MANY * 8), 0));
#if !SINCE(3, 2)
    FLAGS(string_length_mask, RSTRING_EMBED_LEN_MASK);
#endif
#if SINCE(3, 3)
    FIELD(string_length, struct RString, len);
#else
    FIELD(string_length, struct RString, as.heap.len);
#endif
    FIELD(string_embedded, struct RString, as.embed.ary);
    FIELD(string_text, struct RString, as.heap.ptr);
    FIELD(string_room, struct RString, as.heap.aux.capa);
}

static void print_arrays(void)
{
    VALUE array = rb_ary_push(rb_ary_new_capa(MANY), Qtrue);

    FLAGS(array_embed_flag, RARRAY_EMBED_FLAG);
    FLAGS(array_borrow_flags, flags_that_leave(array, 0) & ~RARRAY_EMBED_FLAG);
    FLAGS(array_lend_flags, flags_that_leave(array, sizeof(VALUE)));
    FIELD(array_length, struct RArray, as.heap.len);
    FIELD(array_items, struct RArray, as.heap.ptr);
    FIELD(array_room, struct RArray, as.heap.aux.capa);
}

static void print_structs(void)
{
    const char *code = "Struct.new(*Array.new(%d) { :\"m#{_1}\" }).new(123456789)";
    VALUE large = run(code, MANY), embed_flags = 0;
    size_t offsets[2];

    for (int members = 1; members < MANY; members++) {
        VALUE small = run(code, members);
        embed_flags |= spilled_bytes(small) ? 0 : RBASIC(small)->flags & ~RBASIC(large)->flags;
    }
    FLAGS(struct_embed_flags, embed_flags & USER_FLAGS);
    PRINT(struct_length, find(large, 8, MANY));
    PRINT(struct_items, route_from_slot(large, 2, INT2FIX(123456789), offsets));
}

static void print_hashes(void)
{
    VALUE small = rb_eval_string("{1 => 2}"), large = rb_eval_string("{}.compare_by_identity");

    for (int i = 0; i < MANY; i++)
        rb_hash_aset(large, INT2FIX(1000 + i), INT2FIX(2000 + i));
    st_table *table = RHASH_TBL(large);
    FLAGS(hash_large_flag, RBASIC(large)->flags & ~RBASIC(small)->flags & USER_FLAGS);
    if ((VALUE)table - large < slot_bytes(large))
        PRINT(hash_table, (VALUE)table - large);
    else
        PRINT(hash_pointer, find(large, 8, (VALUE)table));
    PRINT(hash_small_bytes, spilled_bytes(small));
    PRINT(table_bytes, sizeof(st_table));
    FIELD(table_entry_power, st_table, entry_power);
    FIELD(table_bin_power, st_table, bin_power);
    FIELD(table_bin_width, st_table, size_ind);
    FIELD(table_type, st_table, type);
    FIELD(table_bins, st_table, bins);
    FIELD(table_entries, st_table, entries);
    FIELD(table_bound, st_table, entries_bound);
    size_t key = find((VALUE)table->entries, 8, INT2FIX(1000));
    PRINT(table_entry_bytes, find((VALUE)table->entries, 8, INT2FIX(1001)) - key);
    PRINT(entry_key, key);
    PRINT(entry_value, find((VALUE)table->entries, 8, INT2FIX(2000)));
}

static void print_memos(void)
{
    FLAGS(memo_kind_mask, 0xf << RUBY_FL_USHIFT);
    printf("    .memo_kinds = {");

    for (int kind = 0; kind < MEMO_KINDS; kind++)
        printf("%s\"%s\",", kind % 6 ? " " : "\n        ", rb_imemo_name(kind));
    printf("\n    },\n");
}

void Init_layout(void)
{
    rb_gc_disable();
    printf("{\n");
    PRINT(major, RUBY_API_VERSION_MAJOR);
    PRINT(minor, RUBY_API_VERSION_MINOR);
    print_pages();
    print_classes();
    print_objects();
    print_strings();
    print_arrays();
    print_structs();
    print_hashes();
    print_memos();
    printf("},\n");
}
