// Gives each thread counters of its own, which heapsnoop can still read when the process has gone.
#include "sampler/draw.h"
#include "sampler/sampler.h"

#define THREAD_PROBES 64

__u64 slots_random(struct slot *slot)
{
    return draw_scramble(add(slot->random, RANDOM_STEP));
}

// Threads leave the last quarter, so that new processes find a common slot. 0 if there is none.
static __u32 claim(enum bank bank, bool is_common)
{
    __u32 limit = load(memory.shared.slot_limit);

    limit = limit < MAX_SLOTS ? limit : MAX_SLOTS;
    for (__u32 index = 1; index < (is_common ? limit : limit / 4 * 3); index++) {
        if (load(memory.shared.taken[index]) || !exchange(memory.shared.taken[index], 0, 1))
            continue;
        struct slot *slot = &memory.shared.slots[index];
        slot->bank = bank;
        slot->random = draw_scramble(add(memory.shared.seed, RANDOM_STEP));
        slot->interval = load(memory.private.blocks.interval);
        slot->grant = load(memory.shared.first_grant);
        probe_claim(index);
        return index * sizeof(*slot);
    }
    return 0;
}

static __u32 common_offset(enum bank bank)
{
    __u32 *common = &memory.private.own.common[bank];
    __u32 vacancies = load(memory.shared.vacancies);

    if (load(*common) || load(memory.private.own.refused_at) == vacancies)
        return load(*common);
    // The loser of a race leaves its slot unused.
    __u32 offset = claim(bank, true);
    if (!offset)
        store(memory.private.own.refused_at, vacancies);
    else if (exchange(*common, 0, offset))
        store(slot_at(offset)->leads, bank == BANK_MALLOC);
    return load(*common);
}

__u64 slots_interval(void)
{
    __u64 interval = load(leading_slot()->interval);
    return interval < MOST_INTERVAL ? interval : MOST_INTERVAL;
}

void slots_redraw(struct slot *slot)
{
    __u64 interval = slots_interval();

    slot->drawn_for = interval;
    slot->countdown = interval ? draw_distance(interval, slots_random(slot)) : 0;
}

// Entries are never given up: the next thread on the same stack carries on with the same slots.
struct sampler_thread *slots_thread(void)
{
    struct sampler_thread *threads = memory.private.own.threads;
    __u64 pointer = thread_pointer(), home = thread_home(pointer);

    for (__u32 i = 0; i < THREAD_PROBES; i++) {
        struct sampler_thread *thread = &threads[(home + i) % (1 << THREAD_BITS)];
        __u64 found = load(thread->pointer);
        if (found == pointer || (!found && exchange(thread->pointer, 0, pointer)))
            return thread;
    }
    return 0;
}

struct slot *slots_find(struct sampler_thread *thread, enum bank bank, bool *is_own)
{
    if (!thread || !common_offset(BANK_MALLOC))
        return 0;
    if (!thread->slots[bank]) {
        __u32 own = claim(bank, false);
        store(thread->slots[bank], own ? own : common_offset(bank));
    }
    __u32 offset = load(thread->slots[bank]);
    if (!offset)
        return 0;

    struct slot *slot = slot_at(offset);
    quick_slots(thread)[bank] = offset;
    *is_own = offset != load(memory.private.own.common[bank]);
    if (*is_own && load(slot->owner) != thread->pointer) {
        // A full barrier: either we see a new interval, or heapsnoop clears this again.
        __atomic_store_n(&slot->owner, thread->pointer, __ATOMIC_SEQ_CST);
        slots_redraw(slot);
    }
    return slot;
}
