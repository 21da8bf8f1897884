// Scope cleanup and loops that GLib lacks.
#pragma once

#include <glib.h>
#include <unistd.h>

static inline void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

#define auto_fd __attribute__((cleanup(close_fd))) int

// Holds a GMutex to the end of the scope.
#define LOCK(mutex) [[maybe_unused]] g_autoptr(GMutexLocker) locker = g_mutex_locker_new(mutex)

// `item` points at each element of a GArray of `type`.
#define array_each(type, item, array)                                                              \
    for (type *item = (void *)(array)->data; item && item < (type *)(array)->data + (array)->len;  \
         item++)

// `item` is each `type *` in a GPtrArray.
#define pointers_each(type, item, array)                                                           \
    for (type * item, **item##_at = (type **)(array)->pdata;                                       \
         item##_at && item##_at < (type **)(array)->pdata + (array)->len && (item = *item##_at);   \
         item##_at++)

// For how many values of `index`, from 0 and below `count`, the condition holds. It must not hold
// again once it has failed. Unlike bsearch(), this also places what is not there.
#define count_leading(index, count, condition)                                                     \
    ({                                                                                             \
        unsigned low_ = 0, high_ = (count);                                                        \
        while (low_ < high_) {                                                                     \
            unsigned index = low_ + (high_ - low_) / 2;                                            \
            if (condition)                                                                         \
                low_ = index + 1;                                                                  \
            else                                                                                   \
                high_ = index;                                                                     \
        }                                                                                          \
        low_;                                                                                      \
    })

static inline GHashTableIter table_start(GHashTable *table)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, table);
    return iterator;
}

static inline void *table_next(GHashTableIter *iterator)
{
    void *value;
    return g_hash_table_iter_next(iterator, nullptr, &value) ? value : nullptr;
}

// `item` is each `type *` value of a GHashTable. To remove it, use `item_at` as the iterator.
#define table_each(type, item, table)                                                              \
    for (GHashTableIter item##_at = table_start(table), *item##_once = &item##_at; item##_once;    \
         item##_once = nullptr)                                                                    \
        for (type * item; (item = table_next(&item##_at));)

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
