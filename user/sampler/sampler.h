// What the parts of the sampler share. It runs in the target, on any thread and at any moment, so
// it takes no lock, makes no system call, and touches neither errno nor vector registers.
#pragma once

#include "include/hooks.h"
#include "include/sampler.h"

#define INLINE static inline __attribute__((always_inline))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define load(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)
#define store(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELAXED)
#define add(place, amount) __atomic_add_fetch(&(place), amount, __ATOMIC_RELAXED)
#define exchange(place, expected, value) __sync_bool_compare_and_swap(&(place), expected, value)

extern struct sampler_memory memory __attribute__((visibility("hidden")));

// probes.S
void probe_alloc(__u64 block, __u64 size, __u64 weight, __u64 flags);
void probe_free(__u64 block);
void probe_unfree(__u64 block);
void probe_missed(__u64 block);
void probe_claim(__u64 slot);
extern const volatile __u8 claim_site __attribute__((visibility("hidden")));

// The kernel takes its breakpoints out when heapsnoop ends, however it ends.
INLINE bool is_watched(void)
{
    return claim_site == 0xcc;
}

// The ABI has every thread's control block start with its own address.
INLINE __u64 thread_pointer(void)
{
    __u64 pointer;
    __asm__ volatile("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
}

// Where the thread's entry is, unless another came first.
INLINE __u32 thread_home(__u64 pointer)
{
    return (__u32)pointer * 0x1e3779b1U >> (32 - THREAD_BITS);
}

INLINE __u32 *quick_slots(const struct sampler_thread *thread)
{
    return memory.private.own.quick[thread - memory.private.own.threads];
}

INLINE struct slot *slot_at(__u32 offset)
{
    return (struct slot *)((char *)memory.shared.slots + offset);
}

INLINE struct slot *leading_slot(void)
{
    return slot_at(load(memory.private.own.leader));
}

// Neighbours in the heap are neighbours here, so the filter is as warm as the blocks are.
INLINE __u32 filter_index(__u64 block)
{
    return (__u32)block >> 4 & (FILTER_SIZE - 1);
}

INLINE __u8 *filter_of(__u64 block)
{
    return &memory.private.blocks.filter[filter_index(block)];
}

// slots.c
// The calling thread's entry. Null if there is no room for it.
struct sampler_thread *slots_thread(void);
// The thread's own slot, or else a common one. Null with no entry, or no room even for that.
struct slot *slots_find(struct sampler_thread *thread, enum bank bank, bool *is_own);
// Where a slot counts a large size. An own slot may be given its process's common counter, and
// `is_own` then says so. Null if there is no room.
struct count *slots_large(struct slot *slot, enum bank bank, __u64 size, bool *is_own);
// Starts an own slot's countdown, for the interval that its process has now.
void slots_redraw(struct slot *slot);
__u64 slots_random(struct slot *slot);
__u64 slots_interval(void);

// blocks.c
bool blocks_remember(__u64 block);
// False if it was not remembered.
bool blocks_forget(__u64 block);

// record.c
// Whether the thread is in a call that another hook has made, and is going to count.
bool record_is_nested(const struct sampler_thread *thread);
// Counts a request, and perhaps samples it. `block` is 0 if it failed, and is returned. `flags`
// go with the sample.
__u64 record_request(__u64 block, __u64 size, enum bank bank, __u64 flags);
// Returns whether heapsnoop was told.
bool record_free(__u64 block);
void record_unfree(__u64 block);
