// The part of python_layout.c that prints struct python_heap_layout.
#define HEAP_VALUE(name, value) printf("    HEAP(%s, %zu)\n", #name, (size_t)(value))
#define HEAP(name, type, member) HEAP_VALUE(name, offsetof(type, member))

// These were private to Objects/ in versions that no longer change.
#if !SINCE(11)
struct _dictkeysobject {
    Py_ssize_t dk_refcnt, dk_size;
    void *dk_lookup;
    Py_ssize_t dk_usable, dk_nentries;
    char dk_indices[];
};
#endif
#if !SINCE(10)
typedef struct {
    PyObject ob_base;
    PyObject *md_dict;
} PyModuleObject;
#endif
#if !SINCE(12)
#define POOL_BITS (SINCE(10) ? 14 : 12)
#define ARENA_BITS (SINCE(10) ? 20 : 18)
#endif

static void print_types(void)
{
    HEAP_VALUE(type_bytes, sizeof(PyTypeObject));
    HEAP(type_name, PyTypeObject, tp_name);
    HEAP(type_item_size, PyTypeObject, tp_itemsize);
    HEAP(type_flags, PyTypeObject, tp_flags);
    HEAP(type_base, PyTypeObject, tp_base);
    HEAP(type_dict, PyTypeObject, tp_dict);
    HEAP(type_methods, PyTypeObject, tp_methods);
    HEAP(type_dict_offset, PyTypeObject, tp_dictoffset);
    HEAP(type_weak_offset, PyTypeObject, tp_weaklistoffset);
    HEAP_VALUE(class_bytes, sizeof(PyHeapTypeObject));
    HEAP(class_name, PyHeapTypeObject, ht_qualname);
    HEAP(class_slots, PyHeapTypeObject, ht_slots);
    HEAP(class_keys, PyHeapTypeObject, ht_cached_keys);
}

static void print_instances(void)
{
#if SINCE(13)
    HEAP_VALUE(values_format, VALUES_EMBEDDED);
    HEAP_VALUE(managed_dict_flag, Py_TPFLAGS_MANAGED_DICT);
    HEAP_VALUE(preheader_flags, Py_TPFLAGS_PREHEADER);
    HEAP_VALUE(embedded_values_flag, Py_TPFLAGS_INLINE_VALUES);
    HEAP_VALUE(dict_before, -MANAGED_DICT_OFFSET);
    HEAP(values_items, PyDictValues, values);
    HEAP(values_room, PyDictValues, capacity);
    HEAP(values_used, PyDictValues, size);
    HEAP(values_embedded, PyDictValues, embedded);
    HEAP(values_valid, PyDictValues, valid);
#elif SINCE(11)
    HEAP_VALUE(values_format, SINCE(12) ? VALUES_TAGGED : VALUES_POINTED);
    HEAP_VALUE(managed_dict_flag, Py_TPFLAGS_MANAGED_DICT);
    HEAP_VALUE(embedded_values_flag, 0);
    static PyTypeObject type = {.tp_flags = Py_TPFLAGS_MANAGED_DICT};
    static PyObject room[3] = {[2].ob_type = &type};
    char *object = (char *)&room[2];
#if SINCE(12)
    HEAP_VALUE(preheader_flags, Py_TPFLAGS_PREHEADER);
    HEAP_VALUE(dict_before, object - (char *)_PyObject_DictOrValuesPointer(&room[2]));
#else
    HEAP_VALUE(preheader_flags, Py_TPFLAGS_MANAGED_DICT);
    HEAP_VALUE(dict_before, object - (char *)_PyObject_ManagedDictPointer(&room[2]));
    HEAP_VALUE(values_before, object - (char *)_PyObject_ValuesPointer(&room[2]));
#endif
#else
    HEAP_VALUE(values_format, VALUES_IN_DICT);
    HEAP_VALUE(managed_dict_flag, 0);
    HEAP_VALUE(preheader_flags, 0);
    HEAP_VALUE(embedded_values_flag, 0);
#endif
}

static void print_scalars(void)
{
    HEAP(string_utf8, PyCompactUnicodeObject, utf8);
    HEAP(string_utf8_length, PyCompactUnicodeObject, utf8_length);
#if SINCE(12)
    HEAP(int_digits, PyLongObject, long_value.ob_digit);
    HEAP_VALUE(int_count_shift, _PyLong_NON_SIZE_BITS);
#else
    HEAP(string_wide, PyASCIIObject, wstr);
    HEAP(string_wide_length, PyCompactUnicodeObject, wstr_length);
    HEAP(int_digits, PyLongObject, ob_digit);
#endif
    HEAP_VALUE(int_least_digits, SINCE(11));
    HEAP_VALUE(bytearray_bytes, sizeof(PyByteArrayObject));
    HEAP(bytearray_room, PyByteArrayObject, ob_alloc);
    HEAP(bytearray_data, PyByteArrayObject, ob_bytes);
#if SINCE(15)
    HEAP(bytearray_object, PyByteArrayObject, ob_bytes_object);
#endif
}

static void print_containers(void)
{
    HEAP(tuple_items, PyTupleObject, ob_item);
    HEAP_VALUE(list_bytes, sizeof(PyListObject));
    HEAP(list_items, PyListObject, ob_item);
    HEAP(list_room, PyListObject, allocated);
    HEAP_VALUE(dict_bytes, sizeof(PyDictObject));
    HEAP(dict_used, PyDictObject, ma_used);
    HEAP(dict_keys, PyDictObject, ma_keys);
    HEAP(dict_values, PyDictObject, ma_values);
#if SINCE(11)
    HEAP(keys_log_size, PyDictKeysObject, dk_log2_size);
    HEAP(keys_kind, PyDictKeysObject, dk_kind);
#else
    HEAP(keys_size, PyDictKeysObject, dk_size);
#endif
    HEAP(keys_usable, PyDictKeysObject, dk_usable);
    HEAP(keys_entries, PyDictKeysObject, dk_nentries);
    HEAP(keys_indices, PyDictKeysObject, dk_indices);
    HEAP_VALUE(set_bytes, sizeof(PySetObject));
    HEAP(set_used, PySetObject, used);
    HEAP(set_mask, PySetObject, mask);
    HEAP(set_table, PySetObject, table);
    HEAP(set_small_table, PySetObject, smalltable);
}

static void print_roots(void)
{
    // Rounded up, since they grow in patch releases.
    HEAP_VALUE(interpreter_kib, (sizeof(PyInterpreterState) + 1023) / 1024);
    HEAP_VALUE(thread_bytes, _Py_SIZE_ROUND_UP(sizeof(PyThreadState), 128));
    HEAP(module_dict, PyModuleObject, md_dict);
    HEAP(weakref_callback, PyWeakReference, wr_callback);
    HEAP(code_stack_size, PyCodeObject, co_stacksize);
#if SINCE(11)
    HEAP(generator_frame, PyGenObject, gi_iframe);
    HEAP(generator_state, PyGenObject, gi_frame_state);
#if SINCE(15)
    HEAP_VALUE(least_finished_state, FRAME_CLEARED);
#else
    HEAP_VALUE(least_finished_state, FRAME_COMPLETED);
#endif
    HEAP(frame_globals, _PyInterpreterFrame, f_globals);
    HEAP(frame_locals, _PyInterpreterFrame, localsplus);
    HEAP(code_local_names, PyCodeObject, co_localsplusnames);
#else
    HEAP(frame_globals, PyFrameObject, f_globals);
    HEAP(frame_locals, PyFrameObject, f_localsplus);
    HEAP(code_local_names, PyCodeObject, co_varnames);
#endif
}

static void print_heap(void)
{
    HEAP_VALUE(object_bytes, sizeof(PyObject));
#ifdef Py_GIL_DISABLED
    HEAP_VALUE(gc_bytes, 0);
    HEAP(local_references, PyObject, ob_ref_local);
    HEAP(shared_references, PyObject, ob_ref_shared);
#else
    HEAP_VALUE(gc_bytes, sizeof(PyGC_Head));
    HEAP_VALUE(pool_bits, POOL_BITS);
    HEAP_VALUE(arena_bits, ARENA_BITS);
#endif
    print_types();
    print_instances();
    print_scalars();
    print_containers();
    print_roots();
}
