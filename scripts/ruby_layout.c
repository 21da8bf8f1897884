// An extension that prints its interpreter's struct ruby_layout. Ruby installs only its public
// headers, so the rest is measured: a known method is run, and its frames are searched.
#define _GNU_SOURCE
#include <ruby.h>
#include <ruby/version.h>

#include "include/ruby.h"

#include <dlfcn.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

#define SINCE(major, minor) (RUBY_API_VERSION_CODE >= (major) * 10000 + (minor) * 100)
#define PRINT(name, value) print(#name, value)
#define SEARCHED_BYTES 256
#define FIRST_LINE 1234
#define SOURCE "def measured\n  /a/ =~ 'a'\n  self\n  rand\n  measure\n  nil\nend"
#define SOURCE_LINES 7

// The first offset, `at`, for which the condition holds.
#define FIND(from, step, condition)                                                                \
    ({                                                                                             \
        size_t at = from;                                                                          \
        while (at < SEARCHED_BYTES && !(condition))                                                \
            at += (step);                                                                          \
        if (at >= SEARCHED_BYTES)                                                                  \
            rb_fatal("no field has %s", #condition);                                               \
        at;                                                                                        \
    })

static_assert(STRING_IS_SPILLED == (int)RSTRING_NOEMBED &&
                  STRING_SPILLED_TEXT == offsetof(struct RString, as.heap.ptr) &&
                  ARRAY_IS_EMBEDDED == (int)RARRAY_EMBED_FLAG &&
                  ARRAY_EMBEDDED_ITEMS == offsetof(struct RArray, as.ary) &&
                  ARRAY_SPILLED_ITEMS == offsetof(struct RArray, as.heap.ptr) &&
                  VALUE_CLASS == T_CLASS && VALUE_MODULE == T_MODULE && VALUE_STRING == T_STRING,
              "include/ruby.h does not hold for this version");

static size_t print(const char *name, size_t value)
{
    printf(value == ABSENT ? "    .%s = ABSENT,\n" : "    .%s = %zu,\n", name, value);
    return value;
}

// 0 where nothing is mapped.
static VALUE peek(VALUE address)
{
    VALUE value = 0;
    process_vm_readv(getpid(), &(struct iovec){&value, 8}, 1, &(struct iovec){(void *)address, 8},
                     1, 0);
    return value;
}

static unsigned peek_int(VALUE address)
{
    return peek(address);
}

static bool is_text(VALUE string, const char *text)
{
    return VALUE_TYPE(peek(string)) == VALUE_STRING && peek(string + 8) == rb_cString &&
           RSTRING_LEN(string) == (long)strlen(text) &&
           !memcmp(RSTRING_PTR(string), text, strlen(text));
}

static VALUE environment(VALUE frame, int word)
{
    return peek(peek(frame + CONTROL_ENVIRONMENT * 8) + (word - ENVIRONMENT_FLAGS) * 8);
}

static bool is_frame(VALUE frame, VALUE kind)
{
    VALUE flags = environment(frame, ENVIRONMENT_FLAGS);
    return CONTROL_KIND(flags) == kind && (flags & CONTROL_IS_LOCAL);
}

static bool is_context(VALUE context)
{
    VALUE frame = peek(context + CONTEXT_FRAME * 8);
    return frame - peek(context + CONTEXT_STACK * 8) <
               peek(context + CONTEXT_STACK_WORDS * 8) * 8 &&
           is_frame(frame, CONTROL_C_METHOD);
}

static bool are_lines(VALUE entries, size_t step)
{
    for (int i = 0; i < SOURCE_LINES; i++)
        if (peek_int(entries + i * step) - FIRST_LINE >= SOURCE_LINES)
            return false;
    return true;
}

static void print_code(VALUE frame)
{
    VALUE iseq = peek(frame + CONTROL_ISEQ * 8), pc = peek(frame + CONTROL_PC * 8);
    size_t words = NUM2SIZET(rb_eval_string("RubyVM::InstructionSequence.disasm(Measured.instance_"
                                            "method(:measured))[/^\\d+ leave/].to_i + 1"));
    VALUE body =
        peek(iseq + PRINT(iseq_body, FIND(8, 8, pc - peek(peek(iseq + at) + 8) < words * 8)));

    PRINT(body_words, FIND(0, 4, peek_int(body + at) == words));
    PRINT(body_code, FIND(0, 8, pc - peek(body + at) < words * 8));
    size_t path =
        PRINT(body_path, FIND(0, 8,
                              is_text(peek(body + at), "path") ||
                                  is_text(peek(peek(body + at) + ARRAY_EMBEDDED_ITEMS), "path")));
    // The label of a block's method comes first.
    size_t base_label = FIND(path, 8, is_text(peek(body + at), "measured"));
    PRINT(body_label, FIND(base_label + 8, 8, is_text(peek(body + at), "measured")));
    size_t lines = PRINT(body_lines, FIND(0, 8, are_lines(peek(body + at), 0)));
    size_t count = PRINT(body_line_count, FIND(lines + 8, 8, peek_int(body + at) - 1 < words));
    PRINT(body_line_index, FIND(count + 8, 8, peek(body + at)));
    PRINT(line_bytes, FIND(4, 4, are_lines(peek(body + lines), at)));
}

static void print_method(VALUE method, VALUE class)
{
    VALUE name = rb_intern("measure");
    size_t definition = FIND(
        16, 8, peek(method + at) > UINT32_MAX && VALUE_MEMO_KIND(peek(method)) == VALUE_METHOD);

    PRINT(method_definition, definition);
    PRINT(method_owner, FIND(16, 8, peek(method + at) == class));
    PRINT(definition_name, FIND(0, 8, peek(peek(method + definition) + at) == name));
}

static void print_class(VALUE class)
{
    VALUE singleton = rb_singleton_class(class), name = rb_class_path_cached(class);
    struct ruby_layout layout;

    memset(&layout, 0xff, sizeof(layout));
#if SINCE(3, 3)
    layout.class_name = FIND(0, 8, peek(class + at) == name);
    layout.class_attached = FIND(16, 8, peek(singleton + at) == class);
#elif SINCE(3, 2)
    VALUE (*shape_by_id)(unsigned) = dlsym(RTLD_DEFAULT, "rb_shape_get_shape_by_id");
    unsigned parent = peek(class) >> 32;
    layout.class_variables = FIND(0, 8, peek(peek(class + at)) == name);
    rb_iv_set(class, "@second", Qtrue);
    VALUE shape = shape_by_id(peek(class) >> 32);
    layout.shape_bytes = shape_by_id(1) - shape_by_id(0);
    layout.shape_name = FIND(0, 8, peek(shape + at) == rb_intern("@second"));
    layout.shape_count = FIND(0, 4, peek_int(shape + at) == 2);
    layout.shape_parent = FIND(0, 4, peek_int(shape + at) == parent);
#else
#define FIRST_VALUE(table) peek(peek((table) + layout.table_entries) + TABLE_ENTRY_VALUE)
    layout.table_bound = offsetof(st_table, entries_bound);
    layout.table_entries = offsetof(st_table, entries);
    layout.class_extension = FIND(16, 8, FIRST_VALUE(peek(peek(class + at) + 8)) == name);
    layout.extension_table =
        FIND(0, 8, FIRST_VALUE(peek(peek(singleton + layout.class_extension) + at)) == class);
#endif
#if !SINCE(3, 3)
    layout.attached_id = rb_intern("__attached__");
#endif
#define FIELD(name) PRINT(name, layout.name)
    PRINT(singleton_bit, __builtin_ctzl(RUBY_FL_SINGLETON));
    FIELD(class_name), FIELD(class_attached), FIELD(attached_id);
    FIELD(class_variables), FIELD(shape_bytes), FIELD(shape_name), FIELD(shape_count);
    FIELD(shape_parent), FIELD(class_extension), FIELD(extension_table), FIELD(table_bound);
    FIELD(table_entries);
}

static VALUE measure(VALUE self)
{
    VALUE thread = (VALUE)DATA_PTR(rb_thread_current()), class = rb_obj_class(self);
    VALUE context = peek(thread + FIND(0, 8, is_context(peek(thread + at))));
    VALUE frame = peek(context + CONTEXT_FRAME * 8);
    VALUE caller = frame + PRINT(frame_bytes,
                                 FIND(CONTROL_WORDS * 8, 8, is_frame(frame + at, CONTROL_METHOD)));
    VALUE specials = environment(caller, ENVIRONMENT_METHOD);

    if (VALUE_MEMO_KIND(peek(specials)) != VALUE_SPECIALS ||
        VALUE_MEMO_KIND(peek(peek(specials + SPECIALS_METHOD))) != VALUE_METHOD ||
        !(environment(caller, ENVIRONMENT_FLAGS) & CONTROL_IS_ENTRY))
        rb_fatal("include/ruby.h does not hold for this version");
    print_code(caller);
    print_method(environment(frame, ENVIRONMENT_METHOD), class);
    print_class(class);
    return Qnil;
}

void Init_layout(void)
{
    VALUE class = rb_define_class("Measured", rb_cObject);

    rb_define_method(class, "measure", measure, 0);
    rb_funcall(class, rb_intern("class_eval"), 3, rb_str_new_cstr(SOURCE), rb_str_new_cstr("path"),
               INT2FIX(FIRST_LINE));
    printf("{{%d, %d}, {\n", RUBY_API_VERSION_MAJOR, RUBY_API_VERSION_MINOR);
    rb_funcall(rb_obj_alloc(class), rb_intern("measured"), 0);
    PRINT(pc_lags, !SINCE(3, 3));
    PRINT(string_embedded, offsetof(struct RString, as.embed.ary));
#if SINCE(3, 2)
    PRINT(string_length_bit, ABSENT);
#else
    PRINT(string_length_bit, RSTRING_EMBED_LEN_SHIFT);
#endif
    PRINT(slot_pools,
          NUM2SIZET(rb_eval_string(
              "GC::INTERNAL_CONSTANTS.values_at(:SIZE_POOL_COUNT, :HEAP_COUNT).compact[0]")));
    printf("}},\n");
}
