// An extension that loads into any Ruby, since it uses no header.
#include <stdint.h>
#include <stdlib.h>

void rb_define_global_function(const char *name, uintptr_t (*function)(uintptr_t), int arguments);
uintptr_t rb_yield(uintptr_t value);
void *rb_thread_call_without_gvl(void *(*function)(void *), void *data, void *unblock, void *more);

static uintptr_t through_c(uintptr_t self)
{
    rb_yield(self);
    return self;
}

static void *allocate_unlocked(void *data)
{
    free(malloc(54321));
    return data;
}

static uintptr_t without_lock(uintptr_t self)
{
    rb_thread_call_without_gvl(allocate_unlocked, nullptr, nullptr, nullptr);
    return self;
}

void Init_extension(void)
{
    rb_define_global_function("through_c", through_c, 0);
    rb_define_global_function("without_lock", without_lock, 0);
}
