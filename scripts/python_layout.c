// Built against one interpreter's headers, it prints that version's row of python_layouts.inc.
#define Py_BUILD_CORE 1
#include <Python.h>

#include "../include/python.h"
#include "../user/runtime/python_heap.h"

#include <frameobject.h>
#include <pycore_interp.h>
#include <pycore_object.h>
#include <pycore_runtime.h>
#include <stddef.h>

#define SINCE(minor) (PY_MINOR_VERSION >= (minor))
#if SINCE(14)
#include <pycore_interpframe.h>
#endif

#if SINCE(11)
#include <pycore_dict.h>
#include <pycore_frame.h>
#endif
#if SINCE(10)
#include <pycore_moduleobject.h>
#endif

#ifdef Py_GIL_DISABLED
#define FREE_THREADED "true"
#else
#define FREE_THREADED "false"
#endif

static void print_field(const char *name, size_t value, size_t published_at)
{
    printf("    FIELD(%s, %zu, %zu)\n", name, value, published_at);
}

// Where the table at the start of _PyRuntime gives the same value
#if SINCE(13)
#define PUBLISHED(entry) offsetof(_Py_DebugOffsets, entry)
#else
#define PUBLISHED(entry) 0
#endif
#define VALUE(name, value) print_field(#name, value, 0)
#define FIELD(name, type, member) VALUE(name, offsetof(type, member))
#define BOTH(name, type, member, entry) print_field(#name, offsetof(type, member), PUBLISHED(entry))

static void print_threads(void)
{
    BOTH(runtime_interpreters, _PyRuntimeState, interpreters.head, runtime_state.interpreters_head);
    BOTH(interpreter_next, PyInterpreterState, next, interpreter_state.next);
    BOTH(thread_next, PyThreadState, next, thread_state.next);
    BOTH(thread_id, PyThreadState, thread_id, thread_state.thread_id);
#if SINCE(11)
    BOTH(interpreter_threads, PyInterpreterState, threads.head, interpreter_state.threads_head);
#else
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
#endif
#if SINCE(15)
    BOTH(thread_base_frame, PyThreadState, base_frame, thread_state.base_frame);
#endif
#if SINCE(13)
    BOTH(thread_frame, PyThreadState, current_frame, thread_state.current_frame);
#elif SINCE(11)
    FIELD(thread_frame, PyThreadState, cframe);
    FIELD(cframe_frame, _PyCFrame, current_frame);
#else
    FIELD(thread_frame, PyThreadState, frame);
#endif
}

static void print_frames(void)
{
#if SINCE(11)
    BOTH(frame_previous, _PyInterpreterFrame, previous, interpreter_frame.previous);
#else
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
#endif
#if SINCE(13)
    BOTH(frame_code, _PyInterpreterFrame, f_executable, interpreter_frame.executable);
    BOTH(frame_instruction, _PyInterpreterFrame, instr_ptr, interpreter_frame.instr_ptr);
#elif SINCE(11)
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#endif
#if SINCE(12)
    BOTH(frame_owner, _PyInterpreterFrame, owner, interpreter_frame.owner);
    VALUE(least_evaluator_owner, FRAME_OWNED_BY_FRAME_OBJECT + 1);
#elif SINCE(11)
    FIELD(frame_is_entry, _PyInterpreterFrame, is_entry);
#endif
#if SINCE(14) && defined(Py_GIL_DISABLED)
    BOTH(frame_copy, _PyInterpreterFrame, tlbc_index, interpreter_frame.tlbc_index);
    BOTH(code_copies, PyCodeObject, co_tlbc, code_object.co_tlbc);
#endif
}

static void print_codes(void)
{
    BOTH(code_file, PyCodeObject, co_filename, code_object.filename);
    BOTH(code_first_line, PyCodeObject, co_firstlineno, code_object.firstlineno);
#if SINCE(11)
    BOTH(code_name, PyCodeObject, co_qualname, code_object.qualname);
    BOTH(code_lines, PyCodeObject, co_linetable, code_object.linetable);
    BOTH(code_bytecode, PyCodeObject, co_code_adaptive, code_object.co_code_adaptive);
    FIELD(code_started, PyCodeObject, _co_firsttraceable);
    VALUE(line_format, LINES_WITH_COLUMNS);
#elif SINCE(10)
    FIELD(code_name, PyCodeObject, co_name);
    FIELD(code_lines, PyCodeObject, co_linetable);
    VALUE(line_format, LINES_BY_LENGTHS);
#else
    FIELD(code_name, PyCodeObject, co_name);
    FIELD(code_lines, PyCodeObject, co_lnotab);
    VALUE(line_format, LINES_BY_STARTS);
#endif
}

static void print_objects(void)
{
    PyASCIIObject string = {.state.kind = 1};
    unsigned state;

    memcpy(&state, &string.state, sizeof(state));
    VALUE(string_kind_bit, __builtin_ctz(state));
    BOTH(string_length, PyASCIIObject, length, unicode_object.length);
    BOTH(string_state, PyASCIIObject, state, unicode_object.state);
    print_field("ascii_data", sizeof(PyASCIIObject), PUBLISHED(unicode_object.asciiobject_size));
    VALUE(compact_data, sizeof(PyCompactUnicodeObject));
    BOTH(object_type, PyObject, ob_type, pyobject.ob_type);
    BOTH(object_size, PyVarObject, ob_size, bytes_object.ob_size);
    BOTH(bytes_data, PyBytesObject, ob_sval, bytes_object.ob_sval);
    FIELD(type_dealloc, PyTypeObject, tp_dealloc);
    FIELD(type_size, PyTypeObject, tp_basicsize);
    FIELD(type_members, PyTypeObject, tp_members);
}

#include "python_heap_layout.h"

int main(void)
{
    printf("PYTHON(%d, " FREE_THREADED ",\n", PY_MINOR_VERSION);
    print_threads();
    print_frames();
    print_codes();
    print_objects();
    print_heap();
    puts(")");
    return 0;
}
