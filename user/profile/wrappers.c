#include "profile/wrappers.h"

#include <fnmatch.h>
#include <string.h>

// Globs on demangled names. Not strdup or a container's insert, which say what the memory is for.
static const char *const *const families[] = {
    // C++, with libstdc++ or libc++
    (const char *const[]){
        "operator new", "operator new[[]]", "operator new(*", "operator new[[]](*",
        "std::*allocator<*>::allocate", "std::*allocator_traits<*>::allocate*",
        "std::*allocate_at_least*", "std::*__libcpp_allocate*", "std::*__libcpp_operator_new*",
        "std::*__allocate_guarded*", "std::*>::_M_allocate", "std::*>::_S_allocate",
        "std::*>::_M_get_node", "__gnu_cxx::*allocator<*>::allocate",
        "__gnu_cxx::__alloc_traits<*>::allocate", "__gnu_cxx::aligned_alloc", nullptr},
    // Rust
    (const char *const[]){"__rust_*alloc*", "__rdl_*alloc*", "__rg_*alloc*", "__rustc*::__r*alloc*",
                          "alloc::alloc::*", "<alloc::alloc::*", "alloc::boxed::box_new_uninit",
                          "alloc::raw_vec::*", "<alloc::raw_vec::*", "std::sys::*alloc::*",
                          "<std::alloc::System*", nullptr},
    // gnulib, libiberty, git, bash
    (const char *const[]){"x[mcz]alloc", "xrealloc", "xreallocarray", "x[in]malloc", "xi[cz]alloc",
                          "x[inp2]realloc", "x2nrealloc", "xpalloc", "xmallocz", "do_xmalloc",
                          "sh_xmalloc", "sh_xrealloc", nullptr},
    // Redis and Valkey
    (const char *const[]){"z[mc]alloc", "zrealloc", "z[mc]alloc_usable", "zrealloc_usable",
                          "zcalloc_num", "ztry[mc]alloc*", "ztryrealloc*", "valkey_[mc]alloc",
                          "valkey_realloc", nullptr},
    // GLib
    (const char *const[]){"g_malloc*", "g_realloc*", "g_try_malloc*", "g_try_realloc*",
                          "g_aligned_alloc*", "g_slice_alloc*", nullptr},
    // SQLite
    (const char *const[]){"sqlite3_malloc", "sqlite3_malloc64", "sqlite3_realloc",
                          "sqlite3_realloc64", "sqlite3Malloc", "sqlite3MallocZero",
                          "sqlite3Realloc", "sqlite3MemMalloc", "sqlite3MemRealloc",
                          "sqlite3DbMalloc*", "sqlite3DbRealloc*", "dbMallocRawFinish*",
                          "dbReallocFinish*", "mallocWithAlarm", nullptr},
    // OpenSSL and BoringSSL
    (const char *const[]){"CRYPTO_[mcz]alloc", "CRYPTO_realloc", "CRYPTO_clear_realloc",
                          "CRYPTO_aligned_alloc", "CRYPTO_secure_[mz]alloc", "OPENSSL_[mcz]alloc",
                          "OPENSSL_realloc", nullptr},
    // Ruby
    (const char *const[]){"ruby_x[mc]alloc*", "ruby_xrealloc*", "ruby_sized_xrealloc*",
                          "objspace_x[mc]alloc*", "objspace_xrealloc*", "rb_xmalloc_mul_add*",
                          "rb_gc_impl_[mc]alloc", "rb_gc_impl_realloc", nullptr},
    // CPython, where its own frames are shown
    (const char *const[]){"PyMem_*[MC]alloc", "PyMem_*Realloc", "_PyMem_*[MC]alloc",
                          "_PyMem_*Realloc", "PyObject_[MC]alloc", "PyObject_Realloc",
                          "_PyObject_[MC]alloc", "_PyObject_Realloc", nullptr},
    // Perl and nginx
    (const char *const[]){"Perl_safesys[mc]alloc", "Perl_safesysrealloc", "ngx_alloc", "ngx_calloc",
                          "ngx_memalign", nullptr},
};

bool frame_is_wrapper(const struct frame *frame)
{
    if (frame->kind != FRAME_NATIVE || !frame->named)
        return false;
    // A compiler's copies have names like xmalloc.part.0.
    g_autofree char *name = g_strndup(frame->function, strcspn(frame->function, "."));

    for (size_t i = 0; i < G_N_ELEMENTS(families); i++)
        for (const char *const *glob = families[i]; *glob; glob++)
            if (**glob == *name && !fnmatch(*glob, name, 0))
                return true;
    return false;
}
